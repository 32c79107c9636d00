package engine

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// Run submits op and waits until it resolves. It needs no future.
func Run[T any](ctx context.Context, t Target, op plan.Op[T]) (value T, err error) {
	s, err := t.prepare(ctx, op.Node(), running)
	if err != nil {
		return value, op.Node().NotStarted(err)
	}
	s.ticket = s.draft.slot.Register((*runner)(s))
	switch s.await(ctx, t.send(ctx, s)) {
	case finished:
		value, err = deliver(ctx, s, op)
		s.dev.domain.Active.Leave()
		s.drop() // for the lane
	case failed:
		err = s.draft.failure
	default:
		err = s.cancelled(ctx)
	}
	s.drop()
	return value, err
}

// A runner is the waiter of a Run: it has the submitter do the rest.
type runner submission

func (r *runner) stillWaits() bool         { return true }
func (r *runner) finish(*submission, bool) { r.draft.wake <- finished }

func (r *runner) fail(err error) {
	r.draft.failure = err
	r.draft.wake <- failed
}

// Submit returns once op is on its stream, or with a future that has already
// failed. With try, it fails with ErrBusy rather than wait for room.
func Submit[T any](ctx context.Context, t Target, op plan.Op[T], try bool) *promise.Cell[T] {
	f := new(future[T])
	how := submitting
	if try {
		how = trying
	}
	s, err := t.prepare(ctx, op.Node(), how)
	if err != nil {
		f.cell.Fail(op.Node().NotStarted(err))
		return &f.cell
	}

	d := s.dev
	f.op = op
	f.cell.SetSource(f)
	s.ticket = d.cfg.Reactor.Slots.Register(f)
	f.dev, f.ticket, f.estimate = d, s.ticket, s.entry.Estimate
	last := s.await(ctx, t.send(ctx, s))
	f.lane = s.lane
	switch last {
	case accepted:
		if s.state.Load() == issued {
			f.seq, f.since = s.entry.Seq, s.entry.Since
			if !s.needsDraft {
				s.dropDraft()
			}
		}
	case gaveUp:
		if s.takeWaiter() != nil {
			f.fail(s.cancelled(ctx))
		}
	case tooBusy:
		s.fail(driver.ErrBusy)
	case leftBehind:
		f.seq, f.since = s.entry.Seq, reactor.Now()
		f.copies.Store(&s.draft.copies)
		s.holders.Add(1) // for good, so that the copies are never another op's
	}
	s.drop()
	f.hand(ctx)
	return &f.cell
}
