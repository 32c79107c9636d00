package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// plugLimit ends a plug that a failed check never pulls.
const plugLimit = 20 * time.Second

// A plug is an op that keeps its lane busy until it is pulled.
//
// On CUDA a running plug can hold up any other stream, and with it allocating,
// loading and the first use of staging memory. Checks do those beforehand.
type plug struct {
	ops.Op[ops.Void]
	// short is the same launch, of the kernel marked Short.
	short ops.Op[ops.Void]
	pull  func()
}

// newPlug skips the check on a device that cannot wait for the host.
func (e *env) newPlug(dev *devctx.Device) plug {
	e.Helper()
	kernel := e.kernel(dev, "gate")
	open := testdev.Must(ops.NewSignal(dev))(e)
	made := time.Now()
	pull := sync.OnceFunc(func() {
		if time.Since(made) >= plugLimit {
			e.Error("a plug ran out: something waited for it that should not have")
			return
		}
		open.Store(1)
		open.Free()
	})
	e.Cleanup(pull)
	grid, args := ops.Grid1D(1, 1), []any{open, uint64(plugLimit)}
	return plug{kernel.Launch(grid, args...), kernel.Short().Launch(grid, args...), pull}
}

// plugsOrFills returns a maker of plugs. On a device that can have none, it makes
// slow fills, which end by themselves.
func (e *env) plugsOrFills(dev *devctx.Device) func() plug {
	e.Helper()
	if e.hasKernel(dev, "gate") {
		return func() plug { return e.newPlug(dev) }
	}
	ballast := testdev.Must(ops.Alloc[uint32](dev, 2<<20))(e)
	e.Cleanup(ballast.Free)
	fills := ops.Seq(slices.Repeat([]ops.Step{ballast.Fill(1)}, 16)...)
	return func() plug { return plug{Op: fills, pull: func() {}} }
}

// submitHeld submits op, which must bear repeating, behind a plug. The future was
// seen pending, so whoever waits for it next finds work really in flight.
func submitHeld[T any](e *env, plugs func() plug, op ops.Op[T]) (f *future.Future[T], pull func()) {
	e.Helper()
	for range 100 {
		p := plugs()
		if f = ops.Then(p, op).Submit(e.Context(), e.dev); unresolved(f) {
			return f, p.pull
		}
		e.succeeds(testdev.ErrOf(f.Result()))
		if e.hasKernel(e.dev, "gate") {
			break
		}
	}
	e.Fatal("the future resolved while its lane was plugged")
	return nil, nil
}

// fillLane submits steps to a plugged lane until there is no room for another.
func (e *env) fillLane(l *ledger, on devctx.Target) (accepted []*voidFuture) {
	e.Helper()
	for i := range 1000 {
		before := l.want
		f := l.step(i).TrySubmit(e.Context(), on)
		if err := testdev.ErrOf(f.Result()); !errors.Is(err, future.ErrPending) {
			e.failsWith(devctx.ErrBusy, "TrySubmit behind a plug", err)
			l.want = before
			return accepted
		}
		accepted = append(accepted, f)
	}
	e.Fatal("TrySubmit never found the lane full")
	return nil
}

// A jam is a device of one small lane, which is plugged and full.
type jam struct {
	ctx      context.Context
	dev      *devctx.Device
	ledger   *ledger
	pull     func()
	inFlight []*voidFuture
}

func (e *env) newJam() *jam {
	e.Helper()
	const depth = 16
	j := &jam{ctx: e.patiently(), dev: e.openOneQueue(depth)}
	j.ledger = e.newLedger(j.dev, 1)
	p := e.newPlug(j.dev)
	j.pull = p.pull
	j.inFlight = append([]*voidFuture{p.Submit(j.ctx, j.dev)}, e.fillLane(j.ledger, j.dev)...)
	// Each op is at least a launch and a signal.
	if n := len(j.inFlight); n < 2 || n > depth/2 {
		e.Fatalf("a lane of depth %d took %d ops", depth, n)
	}
	return j
}

// openOneQueue opens a device on which ops wait only in the queue of its one lane, and so in order
// of arrival. Its gate, where a Submit may pass a Run, always has room.
func (e *env) openOneQueue(depth int) *devctx.Device {
	e.Helper()
	return e.open(devctx.WithPolicy(devctx.Single), devctx.WithQueueDepth(depth), devctx.WithBacklog(time.Hour))
}
