package gputest_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"weak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// atClose has fn run as a destructor, keyed by R, when the device closes.
func atClose[R any](t *testing.T, dev *devctx.Device, fn func()) {
	t.Helper()
	type key struct{ _ R }
	testdev.Must(ops.Raw("cache", func(s *ops.Session) (key, error) {
		return ops.Cached(s, func() (key, error) { return key{}, nil }, func(key) { fn() })
	}).Run(t.Context(), dev))(t)
}

// release has the functions run now, as release functions, last first.
func release(t *testing.T, dev *devctx.Device, fns ...func()) {
	t.Helper()
	pool := must(graph.NewPool(dev))
	defer pool.Close()
	for _, fn := range fns {
		if err := pool.HoldFunc(fn); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnObserverThatExitsHearsOfEveryOp(t *testing.T) {
	var heard atomic.Int32
	dev, _ := gputest.Open(t, devctx.WithObserver(func(devctx.Event) {
		heard.Add(1)
		runtime.Goexit()
	}))
	for range 100 {
		must(ops.Seq().Run(t.Context(), dev))
	}
	if err := dev.Close(); err != nil || heard.Load() != 100 {
		t.Errorf("%d events, and Close gave %v", heard.Load(), err)
	}
}

func TestCleanupsThatExitStopNoOthers(t *testing.T) {
	dev := testdev.Open(t, "cpu", devctx.WithPolicy(devctx.Single))
	var ran atomic.Int32
	count := func() { ran.Add(1) }
	release(t, dev, count, runtime.Goexit)
	atClose[int8](t, dev, count)
	atClose[int16](t, dev, runtime.Goexit)
	must(ops.Alloc[byte](dev, 1))

	testdev.WantError(t, dev.Close(), future.ErrPanic, "the goroutine exited")
	if s := dev.Stats(); ran.Load() != 2 || s.Buffers != 0 {
		t.Errorf("%d of 2 cleanups ran, and %d buffers are left", ran.Load(), s.Buffers)
	}
}

func TestACleanupsPanicSaysNothingOfTheDevice(t *testing.T) {
	dev, _ := gputest.Open(t)
	release(t, dev, func() { panic(fmt.Errorf("another GPU: %w", devctx.ErrDeviceLost)) })
	if err := errors.Join(dev.WaitIdle(t.Context()), dev.Err()); err != nil {
		t.Error(err)
	}
}

func TestReleaseFunctionsThatWaitTakeFewThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		var begun atomic.Int32
		proceed := make(chan struct{})
		for range 500 {
			release(t, dev, func() {
				begun.Add(1)
				<-proceed
			})
		}
		x := must(ops.Alloc[byte](dev, 1))
		must(graph.Capture(dev, x.Fill(1))).Close()
		x.Free()
		synctest.Wait()
		if n, s := begun.Load(), dev.Stats(); n != 4 || s.Buffers != 0 {
			t.Errorf("%d are running, want 4, and they hold up the freeing of %d buffers", n, s.Buffers)
		}
		close(proceed)
		if err := dev.WaitIdle(t.Context()); err != nil || begun.Load() != 500 {
			t.Errorf("%d ran: %v", begun.Load(), err)
		}
	})
}

func TestStatsAndTheObserverAgreeAfterALoss(t *testing.T) {
	events := make(chan devctx.Event, 10)
	dev, control := gputest.Open(t, devctx.WithObserver(func(e devctx.Event) { events <- e }))
	x, y, pool := must(ops.Alloc[byte](dev, 1)), must(ops.Alloc[byte](dev, 1)), must(graph.NewPool(dev))
	g := must(pool.Capture(x.Fill(1)))
	if err := pool.Hold(y); err != nil {
		t.Fatal(err)
	}
	control.Lose(nil)

	testdev.WantError(t, testdev.ErrOf(x.Fill(2).Run(t.Context(), dev)), devctx.ErrDeviceLost)
	if e := <-events; e.Op != "fill" || e.Outcome != devctx.Failed || !errors.Is(e.Err, devctx.ErrDeviceLost) {
		t.Errorf("got %+v", e)
	}
	x.Free()
	y.Free()
	pool.Close()
	g.Close()
	if s := dev.Stats(); s.Failed != 1 || s.Buffers != 0 || s.DeviceBytes != 0 || s.Graphs != 0 {
		t.Errorf("got %+v", s)
	}
}

func TestASlowObserverKeepsNoSliceAlive(t *testing.T) {
	proceed := make(chan struct{})
	defer close(proceed)
	dev, _ := gputest.Open(t, devctx.WithObserver(func(devctx.Event) { <-proceed }))
	x := must(ops.Alloc[byte](dev, 4096))
	defer x.Free()
	var slices []weak.Pointer[[4096]byte]
	for range 20 {
		data := new([4096]byte)
		slices = append(slices, weak.Make(data))
		must(x.Upload(data[:]).Run(t.Context(), dev))
	}
	runtime.GC()
	for i, slice := range slices {
		if slice.Value() != nil {
			t.Errorf("slice %d is alive", i)
		}
	}
}
