package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// A snag blocks one provider call, from when it is set until it is freed.
type snag struct {
	call          string
	set           atomic.Bool
	caught, freed chan struct{}
	free          func()
}

func snaggedRig(t *testing.T, call string) (*rig, *snag) {
	s := &snag{call: call, caught: make(chan struct{}), freed: make(chan struct{})}
	s.free = sync.OnceFunc(func() { close(s.freed) })
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		if call == s.call && s.set.CompareAndSwap(true, false) {
			close(s.caught)
			<-s.freed
		}
		return nil
	})
	t.Cleanup(s.free)
	return r, s
}

func TestWaitingForALaneThatIsFullDoesNotBlockTheCaller(t *testing.T) {
	r, record := snaggedRig(t, "Stream.Record")
	x, full, other := r.words(1), r.stream(), r.stream()
	held, release := r.heldKernel()
	r.arm(true)
	// A Run leaves no event, so whoever comes after it must add one to its stream.
	long := start(r.ctx, full, ops.Seq(held, ops.Seq(slices.Repeat([]ops.Step{x.Fill(1)}, 1020)...)))
	r.eventually("the long op is on its stream", func() bool { return r.dev.Stats().OldestInFlight > 0 })

	ctx, cancel := context.WithCancel(r.ctx)
	record.set.Store(true)
	behind := start(ctx, other, x.Fill(7))
	<-record.caught
	cancel()
	r.want(behind, context.Canceled)
	record.free()
	release()
	r.want(long, nil)
	r.ok(r.gives(x.Download(), 7))
}

func TestAnOpThatWaitsForTheDriversMemoryCanBeCancelled(t *testing.T) {
	for call, op := range map[string]func(*ops.Buffer[uint32]) ops.Step{
		"Device.Alloc":     func(x *ops.Buffer[uint32]) ops.Step { return x.Clone() },
		"Device.AllocHost": func(x *ops.Buffer[uint32]) ops.Step { return x.Download() },
	} {
		t.Run(call, func(t *testing.T) {
			r, alloc := snaggedRig(t, call)
			x := r.words(1)
			ctx, cancel := context.WithCancel(r.ctx)
			alloc.set.Store(true)
			result := start(ctx, r.dev, ops.Seq(x.Fill(7), op(x)))
			<-alloc.caught
			cancel()
			r.want(result, ops.ErrNotStarted)
			alloc.free()
			r.ok(r.gives(x.Download(), 0))
			x.Free()
			r.checkIdle()
		})
	}
}

func TestGivingUpOnATimerCountsAsACancel(t *testing.T) {
	standin.Install(t)
	r := newRig(t, nil, failure{})
	r.dev = testdev.Open(t, "cuda")
	dom := r.engine().Domain()
	dom.Traffic.BeginStall()
	defer dom.Traffic.EndStall()
	// Once the op has its timers, a call that never returns gets ahead of their reading.
	entered, leave := make(chan struct{}), make(chan struct{})
	defer close(leave)
	stall := ops.Raw("stall", func(*ops.Session) (ops.Void, error) {
		go dom.Aside(r.ctx, true, true, func() error { close(entered); <-leave; return nil }, func() {}) //nolint:errcheck // it only blocks
		<-entered
		return ops.Void{}, nil
	})
	ctx, cancel := context.WithCancel(r.ctx)
	result := start(ctx, r.dev, ops.Timed(stall))
	<-entered
	r.awaitInFlight(0)
	r.eventually("the reading waits", func() bool { return r.engine().Activities() == 3 })
	cancel()
	r.want(result, context.Canceled)
	if s := r.dev.Stats(); s.Cancelled != 1 || s.Failed != 0 {
		t.Errorf("%+v", s)
	}
}

func TestShutdownDoesNotWaitForASlowObserver(t *testing.T) {
	observed, leave := make(chan struct{}), make(chan struct{})
	r := newRig(t, cpu.Provider{}, failure{})
	r.cfg.Observers = []engine.Observer{{Observe: func(engine.Event, any) { close(observed); <-leave }}}
	r.ok(r.open())
	r.ok(run(r, ops.Seq()))
	<-observed
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	shutdown := make(chan error, 1)
	go func() { shutdown <- r.dev.Shutdown(ended) }()
	r.want(shutdown, context.Canceled)
	close(leave)
	r.eventually("the device is closed after all", func() bool { return r.provider.Live().Devices == 0 })
}

func TestACrowdOfUploadsThatWaitForStagingReturnsOnceCancelled(t *testing.T) {
	const crowd = 100_000
	r := cpuRig(t)
	x, all := r.words(1), r.words(r.cfg.StagingBytes/4)
	release := r.hold()
	hog := all.Upload(make([]uint32, all.Len())).Submit(r.ctx, r.dev)
	ctx, cancel := context.WithCancel(r.ctx)
	upload, waiters := x.Upload([]uint32{7}), crowd
	if raceDetector {
		waiters /= 50 // it takes far more memory for a goroutine
	}
	var returned sync.WaitGroup
	var notStarted atomic.Int64
	for range waiters {
		returned.Go(func() {
			if _, err := upload.Run(ctx, r.dev); errors.Is(err, ops.ErrNotStarted) {
				notStarted.Add(1)
			}
		})
	}
	r.eventually("all are waiting", func() bool { return r.engine().Activities() == waiters+1 })
	cancelledAt := time.Now()
	cancel()
	returned.Wait()
	t.Logf("%d returned in %v", waiters, time.Since(cancelledAt))
	if _, err := hog.Result(); !errors.Is(err, future.ErrPending) || int(notStarted.Load()) != waiters {
		t.Errorf("%d of %d were not started, and the op with the staging has %v", notStarted.Load(), waiters, err)
	}
	release()
	r.ok(r.gives(x.Download(), 0))
}

func TestErrNotStartedIsNeverInherited(t *testing.T) {
	r := cpuRig(t)
	x := r.words(1)
	refusal := run(r, x.Upload(nil))
	testdev.WantError(t, refusal, ops.ErrNotStarted)
	check := func(what string, err error) {
		t.Helper()
		if !errors.Is(err, devctx.ErrInvalid) || errors.Is(err, ops.ErrNotStarted) {
			t.Errorf("%s: got %v, want ErrInvalid without ErrNotStarted", what, err)
		}
	}
	passOn := ops.Raw("pass on", func(*ops.Session) (ops.Void, error) { return ops.Void{}, refusal })
	check("from a session's function", run(r, ops.Seq(x.Fill(1), passOn)))

	// As in an errgroup, one op's error is the cause that ends the context of the others.
	r.hold()
	ctx, cancel := context.WithCancelCause(r.ctx)
	submitted, awaited := x.Fill(2).Submit(ctx, r.dev), x.Fill(3).Submit(r.ctx, r.dev)
	cancel(refusal)
	check("a wait that ends", testdev.ErrOf(awaited.Await(ctx)))
	check("Submit", testdev.ErrOf(submitted.Await(r.ctx)))
}

func TestAnOpLongerThanTheDriversQueueDoesNotBlockItsCaller(t *testing.T) {
	for _, cancels := range []bool{true, false} {
		r, fill := snaggedRig(t, "Stream.Fill")
		x, src, dst := r.words(1<<17), slices.Repeat([]uint32{7}, 1<<17), make([]uint32, 1<<17)
		op := ops.Seq(ops.Seq(slices.Repeat([]ops.Step{x.Fill(1)}, 1100)...), x.Upload(src), x.DownloadTo(dst))
		fill.set.Store(true)
		f := op.TrySubmit(r.ctx, r.dev)
		<-fill.caught
		clear(src)
		want, wantErr := uint32(7), error(nil)
		if cancels {
			f.Cancel()
			want, wantErr = 0, context.Canceled
		}
		fill.free()
		if _, err := f.Await(r.ctx); !errors.Is(err, wantErr) || errors.Is(err, ops.ErrNotStarted) {
			t.Errorf("got %v, want %v", err, wantErr)
		}
		if got := testdev.Must(x.Download().Run(r.ctx, r.dev))(t); got[0] != 7 || dst[0] != want {
			t.Errorf("cancelled %t: the buffer holds %d and the destination %d", cancels, got[0], dst[0])
		}
	}
}
