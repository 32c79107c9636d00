package ops_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

// The first results of a kernel that goes on running.
func ExampleHostBuffer_Peek() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	search := loadKernel(dev, "search", func(_ ops.Grid, hits []int32, found, stop *atomic.Uint64) {
		hits[0], hits[1] = 17, 42
		found.Store(2) // in CUDA: __threadfence_system(); *found = 2;
		for stop.Load() == 0 {
			runtime.Gosched()
		}
	})

	hits := must(ops.AllocHost[int32](dev, 100))
	defer hits.Free()
	found, stop := must(ops.NewSignal(dev)), must(ops.NewSignal(dev))
	defer found.Free()
	defer stop.Free()
	running := search.Launch(ops.Grid1D(1, 1), hits, found, stop).Submit(ctx, dev)

	first := make([]int32, must(found.Reached(ctx, 1).Await(ctx)))
	err := hits.Range(0, len(first)).Peek(first)
	fmt.Println(first, err)

	stop.Store(1)
	must(running.Await(ctx))
	// Output: [17 42] <nil>
}
