package engine_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/pause"
)

func TestOpThatEndsBeforeItsIssuerReturnsIsNotZeroedAgain(t *testing.T) {
	var signalled, held atomic.Bool
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		signalled.CompareAndSwap(false, call == "Stream.Signal")
		return nil
	})
	sum := r.words(1)
	defer sum.Free()
	add := affine(r.kernel("affine"), sum, 1, 1)

	// The first op's issuer is held after its call to the provider, while a second op comes.
	var second sync.WaitGroup
	pause.Set(func() {
		if signalled.Load() && !held.Swap(true) {
			r.eventually("the first op has ended", func() bool { return r.engine().Ended() == 1 })
			second.Go(func() { r.ok(run(r, add)) })
			r.eventually("the second op waits or has ended", func() bool { return r.engine().AwaitsIssuer() || r.engine().Ended() == 2 })
		}
	})
	defer pause.Set(nil)
	r.ok(run(r, add))
	second.Wait()
	if !held.Load() {
		t.Fatal("the issuer was never held")
	}
	r.ok(r.gives(sum.Download(), 2))
}
