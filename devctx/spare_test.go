package devctx_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

const mebibyte = 1 << 20

// leaveSpare allocates buffers and then frees them all.
func leaveSpare(t *testing.T, dev *devctx.Device, count, size int) {
	t.Helper()
	for range count {
		defer testdev.Must(ops.AllocUnzeroed[byte](dev, size))(t).Free()
	}
}

func TestWhateverRunsOutOfMemoryGetsTheSpare(t *testing.T) {
	drv := standin.Install(t)
	hoarder, dev := testdev.Open(t, "cuda"), testdev.Open(t, "cuda")
	launch := kernel(t, dev, "empty").Launch(ops.Grid1D(1, 1))
	for call, need := range map[string]func() error{
		"cuMemAllocFromPoolAsync": func() error { return testdev.ErrOf(ops.Alloc[byte](dev, 1)) },
		"cuModuleLoadDataEx":      func() error { return testdev.ErrOf(ops.Load(t.Context(), dev, testdev.Source())) },
		"cuLaunchKernel":          func() error { return testdev.ErrOf(launch.Run(t.Context(), dev)) },
		"cuGraphInstantiateWithFlags": func() error {
			return testdev.ErrOf(graph.Capture(dev, ops.Seq(slices.Repeat([]ops.Step{launch}, 32)...)))
		},
		"cuStreamCreateWithPriority": func() error { return testdev.ErrOf(dev.NewStream(0)) },
		"cuDevicePrimaryCtxRetain":   func() error { testdev.Open(t, "cuda"); return nil },
	} {
		leaveSpare(t, hoarder, 2, mebibyte)
		drv.Fail(call, cudaffi.ErrOutOfMemory, 0, 1)
		if err, spare := need(), hoarder.Stats().ReservedBytes; err != nil || spare != 0 {
			t.Errorf("when %s ran out, the error was %v, and another device kept %d bytes", call, err, spare)
		}
	}
	drv.Fail("cuModuleLoadDataEx", cudaffi.ErrOutOfMemory, 0, 2)
	wantError(t, testdev.ErrOf(ops.Load(t.Context(), dev, testdev.Source())), devctx.ErrOutOfMemory)
}

func TestUnusedSpareGoesBackUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		leaveSpare(t, dev, 8, mebibyte)
		testdev.Must(ops.AllocHost[byte](dev, mebibyte))(t).Free()
		time.Sleep(time.Second)
		if s := dev.Stats(); s.ReservedBytes != 8*mebibyte || s.PinnedBytes != mebibyte {
			t.Errorf("after a second: %+v", s)
		}
		for range 500 {
			leaveSpare(t, dev, 2, mebibyte)
			time.Sleep(10 * time.Millisecond)
		}
		if s := dev.Stats(); s.ReservedBytes != 2*mebibyte || s.PinnedBytes != 0 {
			t.Errorf("with two buffers in use now and then: %+v", s)
		}
		time.Sleep(5 * time.Second)
		if s := dev.Stats(); s.ReservedBytes != 0 {
			t.Errorf("with none: %+v", s)
		}
	})
}

func TestPinnedMemoryStaysWithinTwiceThePeak(t *testing.T) {
	drv := standin.Install(t)
	dev, random := testdev.Open(t, "cuda"), rand.New(rand.NewPCG(1, 2))
	var live [4]*ops.HostBuffer[byte]
	var peak int64
	replace := func(i, size int) {
		live[i%len(live)].Free()
		live[i%len(live)] = testdev.Must(ops.AllocHost[byte](dev, size))(t)
		s := dev.Stats()
		peak = max(peak, s.HostBytes+int64(len(live))*4096)
		if s.PinnedBytes > max(2*peak, 4*mebibyte) {
			t.Fatalf("%d bytes are pinned for a peak of %d", s.PinnedBytes, peak)
		}
	}
	for i := range 200 {
		replace(i, (i+1)*10_000)
	}
	// Each unpinning stalls the GPU, so sizes that vary without drifting must seldom cause one.
	before := drv.Calls("cuMemFreeHost")
	const requests = 1000
	for i := range requests {
		replace(i, 4096+random.IntN(2*mebibyte>>random.IntN(8)))
	}
	if unpinned := drv.Calls("cuMemFreeHost") - before; unpinned > requests/50 {
		t.Errorf("%d requests unpinned %d blocks", requests, unpinned)
	}
}

func TestAllocWaitGivesUpOnlyWhenNothingCanComeFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, control := gputest.Open(t, devctx.WithMemoryLimit(100))
		wait := func(n int) (time.Duration, error) {
			start := time.Now()
			b, err := ops.AllocWait[byte](t.Context(), dev, n)
			b.Free()
			return time.Since(start), err
		}

		release, busy := control.Hold(), testdev.Must(ops.Alloc[byte](dev, 100))(t)
		busy.Fill(1).Submit(t.Context(), dev)
		busy.Free()
		time.AfterFunc(time.Minute, release)
		ok(t, testdev.ErrOf(wait(100)))

		// A consumer that frees one buffer a second, on an idle device.
		for i := range 5 {
			time.AfterFunc(time.Duration(i+1)*time.Second, testdev.Must(ops.AllocWait[byte](t.Context(), dev, 20))(t).Free)
		}
		ok(t, testdev.ErrOf(wait(100)))

		weights := testdev.Must(ops.Alloc[byte](dev, 60))(t)
		defer weights.Free()
		behind := make(chan error)
		time.AfterFunc(time.Second, func() { behind <- testdev.ErrOf(wait(40)) })
		took, err := wait(41)
		wantError(t, err, devctx.ErrOutOfMemory, "nothing can come free", "limit is 100")
		if err := <-behind; err != nil || took > 3*time.Second {
			t.Errorf("the head gave way after %v, and the next in line got %v", took, err)
		}
	})
}

func TestAShutdownThatGaveUpFreesOnceTheWorkEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, control := gputest.Open(t)
		var released atomic.Bool
		pool := testdev.Must(graph.NewPool(dev))(t)
		ok(t, pool.HoldFunc(func() { released.Store(true) }))
		x, release := testdev.Must(ops.AllocHost[byte](dev, mebibyte))(t), control.Hold()
		y := testdev.Must(ops.Alloc[byte](dev, mebibyte))(t)
		ops.Copy(x, y).Submit(t.Context(), dev)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantError(t, dev.Shutdown(brief), context.DeadlineExceeded)

		time.Sleep(time.Minute)
		if released.Load() || dev.Stats().PinnedBytes == 0 {
			t.Error("memory was freed under running work")
		}
		release()
		time.Sleep(time.Second)
		if !released.Load() || dev.Stats().PinnedBytes != 0 {
			t.Errorf("released: %t; %+v", released.Load(), dev.Stats())
		}
	})
}
