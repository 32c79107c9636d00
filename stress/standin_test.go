package stress

import (
	"bytes"
	"flag"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

var (
	standInDuration = flag.Duration("standin.duration", time.Second, "how long to stress the stand-in driver")
	standInSeed     = flag.Uint64("standin.seed", 1, "the seed of that run")
)

// The run goes through the CUDA provider. The stand-in adds checks of its own, of order and of lifetimes.
func TestOnTheStandInDriver(t *testing.T) {
	if testdev.Name() != "cpu" {
		t.Skip("TestSeededRun has a real driver")
	}
	fake := standin.Install(t, standin.Concurrent, "-O1")
	fake.Seed(*standInSeed)
	var log bytes.Buffer
	totals, err := Run(t.Context(), Config{Device: "cuda", Seed: *standInSeed, Duration: *standInDuration, Log: &log})
	t.Log("\n", &log)
	if fault := fake.Fault(); err != nil || fault != "" {
		t.Fatal(fault, "\n", err)
	}
	if totals.Fused == 0 || fake.Calls("cuStreamWaitEvent") == 0 {
		t.Errorf("%d ops were fused and %d waited for another lane", totals.Fused, fake.Calls("cuStreamWaitEvent"))
	}
	if live, refs := fake.Live(), fake.ContextRefs(0); live != 0 || refs != 0 {
		t.Errorf("%d objects and %d context references are left", live, refs)
	}
}
