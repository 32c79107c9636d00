package conformance

import (
	"context"
	"math"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func signalChecks() []check {
	return append(sessionLaunchChecks(), []check{
		{name: "SignalsSteerAKernelAndFollowIt", run: signalsSteerAKernelAndFollowIt},
		{name: "PeekReadsWhileAKernelRuns", run: peekReadsWhileAKernelRuns, needs: devctx.HostBuffers},
		{name: "SignalsOrderNothing", run: signalsOrderNothing, once: true},
		{name: "SignalLivesAsLongAsItsWork", run: signalLivesAsLongAsItsWork},
		{name: "SignalFuturesEnd", run: signalFuturesEnd},
		{name: "SignalReachesAKernelDuringClose", run: signalReachesAKernelDuringClose},
		{name: "SignalFailsWithItsDevice", run: signalFailsWithItsDevice, once: true},
		{name: "SignalsSharePinnedMemory", run: signalsSharePinnedMemory, once: true},
	}...)
}

func (e *env) newSignal(dev *devctx.Device) *ops.Signal {
	e.Helper()
	s := testdev.Must(ops.NewSignal(dev))(e)
	e.Cleanup(s.Free)
	return s
}

// A march is a kernel that takes each step once it is allowed to, and reports it.
type march struct {
	ops.Op[ops.Void]
	allowed, done *ops.Signal
}

func (e *env) newMarch(steps uint64) march {
	e.Helper()
	kernel := e.kernel(e.dev, "march")
	m := march{allowed: e.newSignal(e.dev), done: e.newSignal(e.dev)}
	m.Op = kernel.Launch(ops.Grid1D(1, 1), m.allowed, m.done, steps, uint64(plugLimit))
	e.Cleanup(func() { m.allowed.Store(math.MaxUint64) })
	return m
}

func (e *env) wantReached(f *future.Future[uint64], want uint64) {
	e.Helper()
	if got := testdev.Must(f.Await(e.patiently()))(e); got != want {
		e.Errorf("the signal was seen at %d, want %d", got, want)
	}
}

// failureOf waits without looking at the word itself, as Await would.
func (e *env) failureOf(f *future.Future[uint64]) error {
	e.Helper()
	return e.endOf(future.Map(f, func(uint64) (ops.Void, error) { return ops.Void{}, nil }))
}

func signalsSteerAKernelAndFollowIt(e *env) {
	const steps = 5
	m := e.newMarch(steps)
	f := m.Submit(e.Context(), e.dev)
	for step := uint64(1); step <= steps; step++ {
		reached := m.done.Reached(e.Context(), step)
		if !unresolved(reached) || !unresolved(f) {
			e.Fatalf("step %d, or the kernel, ended before it was allowed to", step)
		}
		m.allowed.Store(step)
		e.succeeds(e.failureOf(reached))
		e.wantReached(reached, step)
	}
	e.succeeds(e.endOf(f))
	if allowed, done := m.allowed.Load(), m.done.Load(); allowed != steps || done != steps {
		e.Errorf("the signals hold %d and %d, want %d", allowed, done, steps)
	}
	e.perform(e.kernel(e.dev, "march").Launch(ops.Grid1D(1, 1), ops.Null, m.done, uint64(9), uint64(0)))
	e.wantReached(m.done.Reached(e.Context(), 1), 9)
}

// The second kernel writes the signal that the first waits for, so it must not wait for the first.
func signalsOrderNothing(e *env) {
	e.reopen(devctx.WithLanes(1))
	m, first, second := e.newMarch(3), e.newStream(), e.newStream()
	writer := e.kernel(e.dev, "march").Launch(ops.Grid1D(1, 1), ops.Null, m.allowed, uint64(3), uint64(0))
	// The first use of each route to the driver may wait for every kernel.
	for range 20 {
		e.succeeds(testdev.ErrOf(writer.Run(e.Context(), second)))
	}
	m.allowed.Store(0)
	e.allSucceed(m.Submit(e.Context(), first), writer.Submit(e.Context(), second))
	if done := m.done.Load(); done != 3 {
		e.Errorf("the first kernel took %d steps, want 3", done)
	}
}

func signalLivesAsLongAsItsWork(e *env) {
	m := e.newMarch(2)
	g := testdev.Must(graph.Capture(e.dev, m))(e)
	second, never := m.done.Reached(e.Context(), 2), m.done.Reached(e.Context(), 3)
	m.allowed.Free()
	m.done.Free()
	e.fails(e.attempt(m), ops.ErrFreed, "signal")
	e.fails(e.failureOf(m.done.Reached(e.Context(), 0)), ops.ErrFreed, "signal")

	f := g.Replay().Submit(e.Context(), e.dev)
	g.Close()
	// These would take the words of any that were freed too early.
	others := []*ops.Signal{e.newSignal(e.dev), e.newSignal(e.dev)}
	m.allowed.Store(2)
	e.succeeds(e.endOf(f))
	e.wantReached(second, 2)
	e.fails(e.failureOf(never), ops.ErrFreed, "signal")

	e.idleStats()
	others = append(others, e.newSignal(e.dev), e.newSignal(e.dev))
	m.done.Store(7)
	if done := m.done.Load(); done != 2 {
		e.Errorf("a signal that is gone holds %d, want its last value 2", done)
	}
	for i, other := range others {
		if got := other.Load(); got != 0 {
			e.Errorf("new signal %d holds %d", i, got)
		}
	}
}

func signalFuturesEnd(e *env) {
	s := e.newSignal(e.dev)
	ctx, cancel := context.WithCancel(e.Context())
	byContext, byCancel, byStore, byClose := s.Reached(ctx, 1), s.Reached(e.Context(), 1), s.Reached(e.Context(), 1), s.Reached(e.Context(), 3)
	cancel()
	byCancel.Cancel()
	s.Store(2)
	s.Store(0)
	e.fails(e.failureOf(byContext), context.Canceled)
	e.fails(e.failureOf(byCancel), context.Canceled)
	e.wantReached(byStore, 2)
	e.fails(testdev.ErrOf(e.kernel(e.open(), "affine").Launch(oneBlock, s).Run(e.Context(), e.dev)), ops.ErrForeign, "signal")

	s.Store(1)
	e.succeeds(e.dev.Close())
	testdev.WantEach(e, devctx.ErrClosed, testdev.ErrOf(byClose.Result()),
		testdev.ErrOf(s.Reached(e.Context(), 0).Result()), testdev.ErrOf(ops.NewSignal(e.dev)))
	if s.Store(5); s.Load() != 1 {
		e.Errorf("after Close the signal holds %d, want 1", s.Load())
	}
}

func signalReachesAKernelDuringClose(e *env) {
	m := e.newMarch(1)
	f, done := m.Submit(e.Context(), e.dev), m.done.Reached(e.Context(), 1)
	closed := e.startCall(e.dev.Close)
	e.pollUntil("Close has begun", func() bool { return e.dev.Err() != nil })
	m.allowed.Store(1)
	e.allSucceed(closed, f)
	e.wantReached(done, 1)
}

func signalFailsWithItsDevice(e *env) {
	fault := e.kernel(e.dev, "fault_trap").Launch(ops.Grid1D(1, 1))
	lose := func() {
		s := e.newSignal(e.dev)
		s.Store(1)
		never := s.Reached(e.Context(), 2)
		e.fails(e.attempt(fault), devctx.ErrDeviceLost)
		e.fails(e.failureOf(never), devctx.ErrDeviceLost)
		e.fails(e.failureOf(s.Reached(e.Context(), 2)), devctx.ErrDeviceLost)
		if got := s.Load(); got != 1 {
			e.Errorf("the signal of a lost device holds %d, want 1", got)
		}
	}
	if e.onCUDA() {
		e.inChildProcess(lose)
	} else {
		lose()
	}
}

func signalsSharePinnedMemory(e *env) {
	e.succeeds(e.dev.Trim())
	before := e.idleStats().PinnedBytes
	signals := make([]*ops.Signal, 3000)
	for range 2 {
		for i := range signals {
			signals[i] = testdev.Must(ops.NewSignal(e.dev))(e)
			if got := signals[i].Load(); got != 0 {
				e.Fatalf("new signal %d holds %d", i, got)
			}
			signals[i].Store(uint64(i + 1))
		}
		if pinned := e.idleStats().PinnedBytes - before; pinned > 128*int64(len(signals)) {
			e.Errorf("%d signals pin %d bytes", len(signals), pinned)
		}
		for i, s := range signals {
			if got := s.Load(); got != uint64(i+1) {
				e.Fatalf("signal %d holds %d", i, got)
			}
			s.Free()
		}
		e.idleStats()
	}
	if e.succeeds(e.dev.Trim()); e.idleStats().PinnedBytes != before {
		e.Errorf("%d bytes are pinned after Trim, want %d", e.idleStats().PinnedBytes, before)
	}
}

func peekReadsWhileAKernelRuns(e *env) {
	ctx, m, data := e.patiently(), e.newMarch(2), noise(blockWords, 1)
	x, h := bufferWith(e, data), hostWith(e, make([]uint32, blockWords))
	running := ops.Seq(ops.Copy(h, x), m).Submit(ctx, e.dev)
	m.allowed.Store(1)
	testdev.Must(m.done.Reached(ctx, 1).Await(ctx))(e)
	got := make([]uint32, 10)
	e.succeeds(h.Range(5, 15).Peek(got))
	wantElements(e, "what was peeked at", got, data[5:15])
	if !unresolved(running) {
		e.Error("the op ended before it was allowed to")
	}
	m.allowed.Store(2)
	e.allSucceed(running)

	e.fails(h.Peek(got), devctx.ErrInvalid, "10 elements")
	h.Free()
	e.fails(h.Range(0, 10).Peek(got), ops.ErrFreed)
}
