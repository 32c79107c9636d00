package engine_test

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpuasync/gpuasync/internal/cpu"
)

// Without the event, an op that waits for the Submit would wait for whatever came after it too.
func TestASubmitLeavesAnEventThoughARunEndsItsBatch(t *testing.T) {
	var armed atomic.Bool
	var records atomic.Int32
	entered, proceed := make(chan struct{}), make(chan struct{})
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		if call == "Stream.Record" {
			records.Add(1)
		}
		if call == "Stream.Fill" && armed.Swap(false) {
			close(entered)
			<-proceed
		}
		return nil
	})
	x, stream := r.words(1), r.stream()
	defer x.Free()
	r.ok(run(r, x.Fill(1)))
	armed.Store(true)
	var callers sync.WaitGroup
	runFill := func() {
		if _, err := x.Fill(2).Run(r.ctx, stream); err != nil {
			t.Error(err)
		}
	}
	callers.Go(runFill)
	<-entered
	for _, call := range []func(){func() { x.Fill(3).Submit(r.ctx, stream) }, runFill} {
		queued := r.engine().Queued()
		callers.Go(call)
		r.eventually("the op is queued", func() bool { return r.engine().Queued() > queued })
	}
	close(proceed)
	callers.Wait()
	if n := records.Load(); n != 1 {
		t.Errorf("%d events were recorded", n)
	}
}
