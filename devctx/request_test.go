package devctx_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// serving returns a function that makes a small request from nothing, and checks its answer.
func serving(t *testing.T, options ...devctx.Option) (request func()) {
	dev := testdev.Open(t, "cuda", options...)
	affine, n := kernel(t, dev, "affine").Short(), uint32(0)
	return func() {
		t.Helper()
		n++
		x := testdev.Must(ops.Alloc[uint32](dev, 2))(t)
		defer x.Free()
		launch := affine.Launch(ops.Grid1D(2, 32), x, uint32(10), n, int32(2))
		got := testdev.Must(ops.Then(ops.Seq(x.Upload([]uint32{1, n}), launch), x.Download()).Run(t.Context(), dev))(t)
		if want := []uint32{10 + n, 11 * n}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

// callsOf counts the driver calls that enqueue or allocate, in ten requests after the first.
func callsOf(drv *standin.Driver, request func()) map[string]int32 {
	functions := []string{
		"cuGraphUpload", "cuGraphLaunch", "cuLaunchKernel", "cuMemcpyAsync", "cuMemsetD8Async", "cuStreamWriteValue64_v2", "cuLaunchHostFunc",
		"cuGraphInstantiateWithFlags", "cuMemAllocFromPoolAsync", "cuMemFreeAsync", "cuMemHostAlloc", "cuStreamSynchronize",
	}
	request()
	calls := map[string]int32{}
	for _, f := range functions {
		calls[f] = -drv.Calls(f)
	}
	for range 10 {
		request()
	}
	for _, f := range functions {
		calls[f] += drv.Calls(f)
	}
	maps.DeleteFunc(calls, func(_ string, n int32) bool { return n == 0 })
	return calls
}

func TestASmallRequestIsOneGraphLaunch(t *testing.T) {
	for mode, want := range map[devctx.Completion]map[string]int32{
		devctx.Flag:     {"cuGraphLaunch": 10},
		devctx.Callback: {"cuGraphLaunch": 10, "cuLaunchHostFunc": 10},
	} {
		t.Run(mode.String(), func(t *testing.T) {
			drv := standin.Install(t)
			if got := callsOf(drv, serving(t, devctx.WithCompletion(mode), devctx.WithLanes(1))); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func TestARequestGoesPlainlyIfItsGraphIsRefused(t *testing.T) {
	drv := standin.Install(t)
	request := serving(t, devctx.WithLanes(1))
	drv.Fail("cuGraphLaunch", cudaffi.ErrInvalidValue, 0, standin.Always)
	if got := callsOf(drv, request); got["cuLaunchKernel"] != 10 || got["cuMemcpyAsync"] != 20 {
		t.Errorf("got %v", got)
	}
}
