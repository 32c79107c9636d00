package engine_test

import (
	"context"
	"errors"
	"testing"

	"github.com/gpuasync/gpuasync/future"
)

func TestAwaitThatSharesTheOpsContextReturnsOnlyOnceTheOpHasResolved(t *testing.T) {
	r := cpuRig(t)
	x := r.words(1 << 16)
	defer x.Free()
	slice := make([]uint32, x.Len())
	for round := range 300 {
		ctx, cancel := context.WithCancel(r.ctx)
		f := x.DownloadTo(slice).Submit(ctx, r.dev)
		go func() { yield(round % 8); cancel() }()
		_, _ = f.Await(ctx)
		if _, err := f.Result(); errors.Is(err, future.ErrPending) {
			t.Fatal("Await returned while the op could still write the slice")
		}
		slice[0] = 1 // for the race detector
	}
}
