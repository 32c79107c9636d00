package stress

import (
	"math/rand/v2"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMemoryChecksCanFail(t *testing.T) {
	b := memoryBounds{drifted: testdev.Open(t, "cpu")}
	if err := b.drift(rand.New(rand.NewPCG(1, 2)), func() {}); err != nil {
		t.Fatal(err)
	}
	testdev.WantError(t, checkNoSpare(b.drifted.Stats()), ErrViolation, "in the pool", "pinned")
	testdev.WantError(t, b.checkPinned(devctx.Stats{PinnedBytes: 16 << 20}), ErrViolation, "never held over")

	level := func(bytes int64) map[string]int64 { return map[string]int64{"memory": bytes} }
	testdev.WantEach(t, nil, b.checkLevels(0, level(1)), b.checkLevels(warmUp/2, level(1<<30)), b.checkLevels(warmUp, level(2<<30)))
	testdev.WantError(t, b.checkLevels(warmUp, level(3<<30)), ErrViolation, "memory grew from 1024.0 MiB")
}
