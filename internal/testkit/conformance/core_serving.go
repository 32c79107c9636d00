package conformance

// This file has what a service relies on under load: holding, urgency, and a clean end.

import (
	"context"
	"errors"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func servingChecks() []check {
	return []check{
		{name: "NotStartedMeansNoEffect", run: notStartedMeansNoEffect},
		{name: "HeldOpsCanBeDropped", run: heldOpsCanBeDropped},
		{name: "HeldOpsGoAheadWhenNothingEnds", run: heldOpsGoAheadWhenNothingEnds, once: true},
		{name: "EveryCallPassesTheSameGate", run: everyCallPassesTheSameGate, once: true},
		{name: "SharesOrderLikeTheDevice", run: sharesOrderLikeTheDevice, once: true},
		{name: "UrgentOpsPassBusyLanesButNotTheirBuffers", run: urgentOpsPassBusyLanesButNotTheirBuffers, once: true},
		{name: "NoFutureIsPendingAfterClose", run: noFutureIsPendingAfterClose, once: true},
		{name: "NoFutureIsPendingAfterShutdown", run: noFutureIsPendingAfterShutdown, once: true},
	}
}

func (e *env) wantLoad(dev *devctx.Device, held int, dropped, wasted uint64) {
	e.Helper()
	if s := dev.Stats(); s.Held != held || s.Dropped != dropped || s.Wasted != wasted {
		e.Errorf("%d held, %d dropped and %d wasted; want %d, %d and %d", s.Held, s.Dropped, s.Wasted, held, dropped, wasted)
	}
}

func notStartedMeansNoEffect(e *env) {
	j := e.newJam()
	ctx, cancel := context.WithCancel(j.ctx)
	defer cancel()
	queued := []*voidFuture{e.queueUp(j.dev, runner(ctx, j.ledger.stray(1), j.dev)), e.queueUp(j.dev, submitter(ctx, j.ledger.stray(2), j.dev))}
	cancel()
	testdev.WantEach(e, ops.ErrNotStarted, e.endOf(queued[0]), e.endOf(queued[1]),
		runner(ctx, j.ledger.stray(3), j.dev)(),
		e.endOf(j.ledger.stray(4).TrySubmit(j.ctx, j.dev)),
		runner(j.ctx, ops.Seq(j.ledger.stray(5), j.ledger.buf.Upload(nil)), j.dev)())

	onLane := j.inFlight[1]
	onLane.Cancel()
	if err := e.endOf(onLane); !errors.Is(err, context.Canceled) || errors.Is(err, ops.ErrNotStarted) {
		e.Errorf("an op that was cancelled on its lane has %v", err)
	}
	e.wantLoad(j.dev, 0, 3, 0)
	j.pull()
	e.succeeds(j.ledger.audit(j.ctx, j.dev), j.dev.WaitIdle(j.ctx))
	e.wantLoad(j.dev, 0, 3, 1)
}

// lastMoment is a context whose deadline is always now, and which has yet to end by it.
// So an op under it is held for as long as there is work ahead.
type lastMoment struct{ context.Context }

func (lastMoment) Deadline() (time.Time, bool) { return time.Now(), true }

// deepStream returns a stream with more work ahead than the gate allows, until pull is called.
func (e *env) deepStream() (_ *devctx.Stream, pull func()) {
	p, stream := e.newPlug(e.dev), e.newStream()
	var fs []*voidFuture
	for range 3 { // an op that takes a signal counts as 1 ms
		fs = append(fs, p.Submit(e.Context(), stream))
	}
	return stream, func() { p.pull(); e.allSucceed(fs...) }
}

func (e *env) startHeld(call func() error) *voidFuture {
	e.Helper()
	f := e.startCall(call)
	e.pollUntil("the op is held", func() bool { return e.dev.Stats().Held == 1 })
	return f
}

func heldOpsCanBeDropped(e *env) {
	l := e.newLedger(e.dev, 1)
	stream, pull := e.deepStream()
	ctx, cancel := context.WithCancel(e.patiently())
	defer cancel()
	held := e.startHeld(runner(lastMoment{ctx}, l.stray(1), stream))

	// It holds up nobody, even on its own buffer.
	if e.dev.Info().Queues > 1 {
		e.perform(l.step(2))
	}
	if s := e.dev.Stats(); s.InFlight != 4 || !unresolved(held) {
		e.Errorf("with one op held: %+v", s)
	}
	cancel()
	e.fails(e.endOf(held), context.Canceled)
	e.fails(e.endOf(held), ops.ErrNotStarted)
	e.wantLoad(e.dev, 0, 1, 0)

	again := e.startHeld(runner(lastMoment{e.patiently()}, l.stray(3), stream))
	closed := e.startCall(e.dev.Close)
	e.fails(e.endOf(again), devctx.ErrClosed)
	e.fails(e.endOf(again), ops.ErrNotStarted)
	pull()
	e.allSucceed(closed)
}

func heldOpsGoAheadWhenNothingEnds(e *env) {
	const crowd = 12
	l, p := e.newLedger(e.dev, 1), e.newPlug(e.dev)
	var calls []*voidFuture
	for range crowd {
		calls = append(calls, e.queueUp(e.dev, runner(e.Context(), ops.Seq(p, l.step(1)), e.dev)))
	}
	e.pollUntil("all are on a lane", func() bool { s := e.dev.Stats(); return s.Held == 0 && s.InFlight == crowd })
	p.pull()
	e.allSucceed(calls...)
	e.succeeds(l.audit(e.patiently(), e.dev))
}

func everyCallPassesTheSameGate(e *env) {
	l := e.newLedger(e.dev, 1)
	stream, pull := e.deepStream()
	atRisk := lastMoment{e.patiently()}
	e.fails(e.endOf(l.stray(1).TrySubmit(atRisk, stream)), devctx.ErrBusy)

	// With no deadline, or one that the work ahead is no threat to, nothing waits.
	fs := []*voidFuture{
		l.step(2).Submit(e.Context(), stream), l.step(3).TrySubmit(e.Context(), stream), l.step(4).Submit(e.patiently(), stream),
	}
	held := e.startHeld(submitter(atRisk, l.step(5), stream))
	pull()
	e.allSucceed(append(fs, held)...)
	e.succeeds(l.audit(e.patiently(), e.dev))
}

func sharesOrderLikeTheDevice(e *env) {
	e.fails(testdev.ErrOf(e.dev.NewShare(0)), devctx.ErrInvalid)
	l, share := e.newLedger(e.dev, 1), testdev.Must(e.dev.NewShare(3))(e)
	var fs []*voidFuture
	for i, on := range []devctx.Target{share, e.dev, share, struct{ *devctx.Share }{share}} {
		fs = append(fs, l.step(i).Submit(e.Context(), on))
	}
	e.succeeds(share.Close(), share.Close())
	e.fails(testdev.ErrOf(l.stray(1).Run(e.Context(), share)), devctx.ErrClosed)
	e.fails(testdev.ErrOf(l.stray(1).Run(e.Context(), (*devctx.Share)(nil))), devctx.ErrInvalid)
	e.allSucceed(fs...)
	e.succeeds(l.audit(e.patiently(), e.dev))
}

func urgentOpsPassBusyLanesButNotTheirBuffers(e *env) {
	e.reopen(devctx.WithLanes(1))
	behind, beside := e.newLedger(e.dev, 1), e.newLedger(e.dev, 2)
	e.perform(beside.step(1).Urgent())
	pull := e.holding(e.dev, e.newPlug(e.dev), behind.step(2))
	if e.dev.Info().Queues > 1 {
		e.allSucceed(e.startCall(runner(e.Context(), beside.step(3).Urgent(), e.dev)))
	}
	e.leave(byRun, behind.step(4).Urgent(), e.dev)
	pull()
	e.succeeds(behind.audit(e.patiently(), e.dev), beside.audit(e.patiently(), e.dev))
}

func (e *env) wantNonePending(fs []*voidFuture) {
	e.Helper()
	for i, f := range fs {
		if unresolved(f) {
			e.Fatalf("future %d of %d is pending", i, len(fs))
		}
	}
}

func noFutureIsPendingAfterClose(e *env) {
	for range 10 {
		e.reopen()
		l, p := e.newLedger(e.dev, 1), e.newPlug(e.dev)
		e.succeeds(l.audit(e.Context(), e.dev)) // pins the staging
		ctx, cancel := context.WithCancel(e.Context())
		fs := []*voidFuture{ops.Seq(p, l.step(0)).Submit(ctx, e.dev)}
		for i := range 20 {
			fs = append(fs, ops.Seq(l.step(i), l.buf.Download()).Submit(ctx, e.dev))
		}
		p.pull()
		cancel()
		e.succeeds(e.dev.Close())
		e.wantNonePending(fs)
	}
}

func noFutureIsPendingAfterShutdown(e *env) {
	e.kernel(e.dev, "gate")
	e.inChildProcess(func() {
		e.reopen(devctx.WithStagingBytes(8 * slabWords))
		l, p, stream := e.newLedger(e.dev, 1), e.newPlug(e.dev), e.newStream()
		x, data := zeros[uint32](e, slabWords), noise(slabWords, 1)
		e.perform(uploads(x, data, 2)) // pins all the staging
		fs := []*voidFuture{ops.Seq(p, l.step(0)).Submit(e.Context(), e.dev)}
		for i := range 100 {
			fs = append(fs, l.step(i).Submit(e.Context(), e.dev))
		}
		// This one is still being issued.
		fs = append(fs, ops.Seq(l.step(0), uploads(x, data, 4)).TrySubmit(e.Context(), stream))

		ended, cancel := context.WithCancel(e.Context())
		cancel()
		e.failsWith(context.Canceled, "Shutdown", e.dev.Shutdown(ended))
		e.wantNonePending(fs)
		for _, f := range fs {
			if err := e.endOf(f); !errors.Is(err, devctx.ErrClosed) || errors.Is(err, ops.ErrNotStarted) {
				e.Fatalf("an op that will yet run has %v", err)
			}
		}
		p.pull()
	})
}
