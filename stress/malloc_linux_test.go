//go:build (amd64 || arm64) && !race

package stress

import (
	"testing"

	"github.com/ebitengine/purego"
)

// The race detector is left out because it replaces malloc.
func TestCHeapFollowsMalloc(t *testing.T) {
	var malloc func(size uintptr) uintptr
	var free func(block uintptr)
	purego.RegisterLibFunc(&malloc, purego.RTLD_DEFAULT, "malloc")
	purego.RegisterLibFunc(&free, purego.RTLD_DEFAULT, "free")

	// Small blocks come from an arena, and the largest get a mapping each.
	const total, slack = 64 << 20, 4 << 20
	for _, size := range []uintptr{32 << 10, total} {
		before, ok := cHeapBytes()
		if !ok {
			t.Skip("the C library has no mallinfo2")
		}
		wantGrowth := func(want int64) {
			t.Helper()
			if now, _ := cHeapBytes(); now-before < want-slack || now-before > want+slack {
				t.Errorf("with blocks of %d bytes the C heap grew by %d, want about %d", size, now-before, want)
			}
		}
		blocks := make([]uintptr, total/size)
		for i := range blocks {
			blocks[i] = malloc(size)
		}
		wantGrowth(total)
		for _, block := range blocks {
			free(block)
		}
		wantGrowth(0)
	}
}
