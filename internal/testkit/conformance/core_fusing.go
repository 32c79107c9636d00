package conformance

import (
	"context"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// A blend is a ledger whose steps alternate between two kernels.
type blend struct {
	*ledger
	mix  *ops.Kernel
	ones *ops.Buffer[uint32]
}

func (e *env) newBlend(dev *devctx.Device, start uint32, short bool) *blend {
	e.Helper()
	b := &blend{e.newLedger(dev, start), e.kernel(dev, "mix"), e.newLedger(dev, 1).buf}
	if short {
		b.affine, b.mix = b.affine.Short(), b.mix.Short()
	}
	return b
}

// launch varies the kernel, the grid and the arguments with i.
func (b *blend) launch(i int) ops.Op[ops.Void] {
	if i%3 == 0 {
		return b.step(i)
	}
	b.want = b.want*31 + 1 + uint32(i)
	return b.mix.Launch(ops.Grid1D(1+i%2*256, 256), b.buf, ops.In(b.ones), uint32(i), int32(ledgerLen))
}

func fuses(dev *devctx.Device) bool { return dev.Supports(devctx.NativeModules) }

func longSeqIsFused(e *env) {
	ctx, b := e.patiently(), e.newBlend(e.dev, 1, false)
	var fs []*voidFuture
	next, long := 0, uint64(0)
	stream := e.newStream() // no graph is built beside another lane's op whose time is unknown
	// Lengths repeat, so a run is given new arguments while the last may be in flight.
	for _, n := range []int{1, 3, 4, 4, 5, 63, 64, 64, 64, 65, 127, 300, 1500} {
		launches := make([]ops.Step, n)
		for i := range launches {
			launches[i] = b.launch(next)
			next++
		}
		if n >= 4 {
			long++
		}
		fs = append(fs, ops.Seq(launches...).Submit(ctx, stream))
	}
	e.allSucceed(fs...)
	e.succeeds(b.audit(ctx, e.dev))
	if got := e.dev.Stats().Fused; fuses(e.dev) && got != long {
		e.Errorf("Stats.Fused is %d, want %d", got, long)
	}

	// Other steps split a run, and stay in their place.
	before := b.steps(9)
	midway := b.want
	got := testdev.Must(ops.Zip(ops.Then(before, b.buf.Download()), ops.Then(b.steps(9), b.buf.Download())).Run(ctx, e.dev))(e)
	e.succeeds(uniformly(midway, got.First), uniformly(b.want, got.Second))
}

func contendedShortOpsAddUp(e *env) {
	const workers, rounds = 64, 30
	ctx, dev := e.patiently(), e.open(devctx.WithLanes(2), devctx.WithQueueDepth(64))
	var blends []*blend
	for w := range uint32(workers) {
		blends = append(blends, e.newBlend(dev, w, true))
	}
	var calls []*voidFuture
	for w, b := range blends {
		calls = append(calls, e.startCall(func() error {
			for round := range rounds {
				op := b.launch(w + round)
				if round%5 == 0 {
					op = ops.Seq(op, b.launch(round))
				}
				if err := eitherWay(ctx, w, op, dev)(); err != nil {
					return err
				}
			}
			if err := b.audit(ctx, dev); err != nil {
				return fmt.Errorf("worker %d: %w", w, err)
			}
			return nil
		}))
	}
	e.allSucceed(calls...)
	e.Logf("%d of %d ops were fused", dev.Stats().Fused, workers*rounds)
}

// pluggedAlone returns a device of one lane, and a function that plugs the lane with
// an op too large to share it. What queues behind that op is admitted all at once.
func (e *env) pluggedAlone() (*devctx.Device, func() (pull func())) {
	e.Helper()
	const depth = 64
	dev := e.openOneQueue(depth)
	padding, p := e.newLedger(dev, 0).buf.Fill(0), e.newPlug(dev)
	return dev, func() func() {
		ops.Then(ops.Seq(slices.Repeat([]ops.Step{padding}, depth)...), p.Op).Submit(e.Context(), dev)
		return p.pull
	}
}

func fusedOpsKeepOrderUnderCancels(e *env) {
	const queued = 24
	ctx := e.patiently()
	dev, plugLane := e.pluggedAlone()
	b, head := e.newBlend(dev, 1, true), e.newPlug(dev)
	inQueue, cancelInQueue := context.WithCancel(ctx)
	defer cancelInQueue()
	inFlight, cancelInFlight := context.WithCancel(ctx)
	defer cancelInFlight()

	pull := plugLane()
	// This plug leads the batch, and keeps the ops behind it in flight.
	e.queueUp(dev, runner(ctx, head.Op, dev))
	var kept, neverRun, runOn []*voidFuture
	for i := range queued {
		switch i % 3 {
		case 0:
			kept = append(kept, e.queueUp(dev, eitherWay(ctx, i, b.launch(i/3), dev)))
		case 1:
			neverRun = append(neverRun, e.queueUp(dev, eitherWay(inQueue, i, b.stray(i), dev)))
		default:
			runOn = append(runOn, e.queueUp(dev, eitherWay(inFlight, i, b.launch(i), dev)))
		}
	}
	// A Submit returns once it is on the stream, and with it all that were queued before.
	tailQueued := e.queueUp(dev, func() error { ops.Seq().Submit(ctx, dev); return nil })
	cancelInQueue()
	for _, call := range neverRun {
		e.failsWith(context.Canceled, "cancelled in the queue", e.endOf(call))
	}
	pull()
	e.allSucceed(tailQueued)
	cancelInFlight()
	for _, call := range runOn {
		e.failsWith(context.Canceled, "cancelled in a fused run", e.endOf(call))
	}
	head.pull()
	e.allSucceed(kept...)
	e.succeeds(b.audit(ctx, dev))
}

func opThatTakesASignalSharesNoCompletion(e *env) {
	ctx := e.patiently()
	dev, plugLane := e.pluggedAlone()
	plain, short, later := e.newBlend(dev, 1, false), e.newBlend(dev, 2, true), e.newPlug(dev)

	pull := plugLane()
	var calls []*voidFuture
	for i := range 4 {
		calls = append(calls,
			e.queueUp(dev, eitherWay(ctx, i, short.launch(i), dev)),
			e.queueUp(dev, eitherWay(ctx, i, plain.launch(i), dev)))
	}
	last := e.queueUp(dev, runner(ctx, later.short, dev))
	pull()
	e.allSucceed(calls...)
	if !unresolved(last) {
		e.Error("the op that takes a signal has ended")
	}
	later.pull()
	e.succeeds(e.endOf(last), plain.audit(ctx, dev), short.audit(ctx, dev))
}

func queuedRunsEndAheadOfLaterPlugs(e *env) {
	ctx := e.patiently()
	dev, plugLane := e.pluggedAlone()
	b, plugs := e.newBlend(dev, 1, false), []plug{e.newPlug(dev), e.newPlug(dev)}
	inFlight, cancel := context.WithCancel(ctx)
	defer cancel()
	launches := func(n int) (calls []*voidFuture) {
		for i := range n {
			calls = append(calls, e.queueUp(dev, runner(ctx, b.launch(i), dev)))
		}
		return calls
	}
	wantPending := func(calls ...*voidFuture) {
		if slices.ContainsFunc(calls, func(call *voidFuture) bool { return !unresolved(call) }) {
			e.Fatal("an op ended ahead of the plug before it")
		}
	}

	pull := plugLane()
	early, firstPlug := launches(3), e.queueUp(dev, runner(ctx, plugs[0].Op, dev))
	cancelled := e.queueUp(dev, runner(inFlight, b.launch(5), dev))
	middle, secondPlug := launches(4), e.queueUp(dev, runner(ctx, plugs[1].Op, dev))
	late := launches(6)
	pull()
	e.allSucceed(early...)
	cancel()
	e.failsWith(context.Canceled, "cancelled in flight", e.endOf(cancelled))
	wantPending(append(middle, firstPlug)...)
	plugs[0].pull()
	e.allSucceed(append(middle, firstPlug)...)
	wantPending(append(late, secondPlug)...)
	plugs[1].pull()
	e.allSucceed(append(late, secondPlug)...)
	e.succeeds(b.audit(ctx, dev))

}
