package devctx_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// compute uploads, launches and downloads, and checks the result.
func compute(t *testing.T, dev *devctx.Device, on devctx.Target) {
	t.Helper()
	buf := testdev.Must(ops.Alloc[uint32](dev, 3))(t)
	defer buf.Free()
	launch := kernel(t, dev, "affine").Launch(ops.Grid1D(3, 256), buf, uint32(10), uint32(1), int32(3))
	f := ops.Then(ops.Seq(buf.Upload([]uint32{1, 2, 3}), launch), buf.Download()).Submit(t.Context(), on)
	<-f.Done()
	if got := testdev.Must(f.Result())(t); !slices.Equal(got, []uint32{11, 21, 31}) {
		t.Errorf("got %v", got)
	}
}

func TestCUDAClosesWhatItOpened(t *testing.T) {
	drv := standin.Install(t)
	// The first device leaves a page of counters, which lasts for the process.
	ok(t, testdev.Open(t, "cuda:1").Close())
	live, refs := drv.Live(), drv.ContextRefs(1)

	dev := testdev.Open(t, "cuda:1")
	stream := testdev.Must(dev.NewStream(2))(t)
	compute(t, dev, dev)
	compute(t, dev, stream)
	if got := drv.Priority(stream.Handle()); got != -2 {
		t.Errorf("the driver has priority %d", got)
	}
	if dev.Info().Completion != devctx.Flag || drv.Calls("cuLaunchHostFunc") != 0 {
		t.Errorf("not by flag: %+v", dev.Info())
	}
	unfreed := testdev.Must(ops.AllocHost[byte](dev, 1))(t)
	ok(t, dev.Trim(), dev.Close())
	unfreed.Free()
	if drv.Live() != live || drv.ContextRefs(1) != refs || drv.ContextRefs(0) != 0 {
		t.Errorf("%d objects and %d references, want %d and %d", drv.Live(), drv.ContextRefs(1), live, refs)
	}
}

func TestCUDAFallsBackToCallbacks(t *testing.T) {
	for name, code := range map[string]cudaffi.Code{"refused": cudaffi.ErrNotSupported, "lost": 0} {
		t.Run("writes are "+name, func(t *testing.T) {
			drv := standin.Install(t)
			drv.Fail("cuStreamWriteValue64_v2", code, 0, standin.Always)
			var log logBook
			dev := testdev.Open(t, "cuda", devctx.WithCompletion(devctx.Flag), log.option())
			compute(t, dev, dev)
			info := dev.Info()
			if info.Completion != devctx.Callback || !strings.Contains(info.CompletionReason, "cannot write flags") {
				t.Errorf("%+v", info)
			}
			if drv.Calls("cuLaunchHostFunc") != 1 || dev.Stats().ByPoll != 0 {
				t.Errorf("%d host functions: %+v", drv.Calls("cuLaunchHostFunc"), dev.Stats())
			}
			wantLogged(t, &log, "level=WARN", "host callback", "cannot write flags")
		})
	}
}

func TestCUDAContextsAreRestored(t *testing.T) {
	standin.Install(t)
	first, second, api := testdev.Open(t, "cuda:0"), testdev.Open(t, "cuda:1"), testdev.Must(cu.Load())(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var seen []cu.Context
	look := func() { seen = append(seen, testdev.Must(api.CurrentContext())(t)) }

	compute(t, first, first)
	look()
	outer := testdev.Must(first.Pin())(t)
	look()
	compute(t, second, second)
	look()
	inner := testdev.Must(second.Pin())(t)
	compute(t, first, outer)
	look()
	ok(t, inner.Close())
	look()
	ok(t, outer.Close())
	look()
	if a, b := seen[1], seen[3]; a == 0 || b == 0 || a == b || !slices.Equal(seen, []cu.Context{0, a, a, b, a, 0}) {
		t.Errorf("the thread had contexts %x", seen)
	}
}

func TestCUDASilentFaultLosesOneGPU(t *testing.T) {
	drv := standin.Install(t)
	dev, sibling, other := testdev.Open(t, "cuda:0"), testdev.Open(t, "cuda:0"), testdev.Open(t, "cuda:1")
	ctx, cancel := context.WithTimeout(t.Context(), testdev.Patience)
	defer cancel()
	drv.Fail("cuStreamWriteValue64_v2", 0, 0, 2)
	first, second := nothing("first").Submit(ctx, dev), nothing("second").Submit(ctx, sibling)
	drv.Fail("cuStreamQuery", cudaffi.ErrIllegalAddress, 0, 1)

	for _, err := range []error{testdev.ErrOf(first.Await(ctx)), testdev.ErrOf(second.Await(ctx)), dev.Err(), sibling.Err()} {
		wantError(t, err, devctx.ErrDeviceLost, cudaffi.ErrIllegalAddress, "in flight: first; second")
	}
	ok(t, dev.Close(), sibling.Close(), other.Err())
	compute(t, other, other)
}

func TestCUDAFailedLaunchLeavesTheDeviceUsable(t *testing.T) {
	drv := standin.Install(t)
	dev := testdev.Open(t, "cuda")
	drv.Fail("cuLaunchKernel", cudaffi.ErrInvalidValue, 0, 1)
	err := testdev.ErrOf(kernel(t, dev, "empty").Launch(ops.Grid1D(1, 1)).Run(t.Context(), dev))
	wantError(t, err, devctx.ErrDriver, cudaffi.ErrInvalidValue, "empty")
	compute(t, dev, dev)
}

func TestCUDAFailedOpenLeavesNothing(t *testing.T) {
	drv := standin.Install(t)
	ok(t, testdev.Open(t, "cuda").Close())
	live, refs := drv.Live(), drv.ContextRefs(0)
	drv.Fail("cuStreamCreateWithPriority", cudaffi.ErrOutOfMemory, 3, 2) // and its retry
	wantError(t, testdev.ErrOf(devctx.Open("cuda")), devctx.ErrOutOfMemory)
	if drv.Live() != live || drv.ContextRefs(0) != refs {
		t.Errorf("%d objects and %d references, want %d and %d", drv.Live(), drv.ContextRefs(0), live, refs)
	}
}
