package engine

// This file is the submitter's wait, and the ways in which it can end early.

import (
	"context"
	"runtime"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// stallGrace is how long TrySubmit waits for a stalled lane.
const stallGrace = 5 * time.Millisecond

// await is the submitter's wait, from joining a lane to its last message.
func (s *submission) await(ctx context.Context, leads bool) message {
	if leads && s.lane.issuer.lead(ctx, s) {
		return accepted
	}
	for {
		switch m := s.receive(ctx); m {
		case lead:
			if s.lane.gather(); s.lane.issuer.lead(ctx, s) {
				return accepted
			}
		case recall:
			if s.lane.issuer.issue(ctx, s) {
				return accepted
			}
		default:
			return m
		}
	}
}

func (s *submission) receive(ctx context.Context) message {
	d := s.draft
	// A Run that spun has its message already, and Done would make the ctx allocate.
	if len(d.wake) > 0 || (ctx.Done() == nil && s.mode != trying) {
		return <-d.wake
	}
	if s.mode == trying {
		return s.receiveUnlessStalled(ctx)
	}
	done := ctx.Done()
	if !d.viaBacklog {
		done = s.lane.relays.outlet(done, uint64(d.turn))
	}
	for ; ; done = ctx.Done() {
		select {
		case m := <-d.wake:
			return m
		case <-done:
		}
		if ctx.Err() != nil { // otherwise only the relay has ended
			return s.giveUp()
		}
	}
}

// receiveUnlessStalled is receive for TrySubmit, which waits only for a leader that is getting on.
func (s *submission) receiveUnlessStalled(ctx context.Context) message {
	grace := time.NewTicker(stallGrace)
	defer grace.Stop()
	for {
		select {
		case m := <-s.draft.wake:
			return m
		case <-ctx.Done():
			return s.giveUp()
		case <-grace.C:
		}
		switch {
		case s.lane.progress.stalledFor() < stallGrace/2:
		case s.withdraw(driver.ErrBusy):
			return tooBusy
		case !s.leaveIssuer():
			return <-s.draft.wake
		case s.state.Load() == withdrawn:
			return tooBusy
		default:
			s.draft.copies.Detach(true)
			return leftBehind
		}
	}
}

// giveUp ends the submitter's wait, unless a message is already on the way.
func (s *submission) giveUp() message {
	left := s.withdraw(nil) || s.leaveIssuer()
	if s.mode == running {
		left = s.state.Load() != recalled && s.takeWaiter() != nil
	}
	if left {
		return gaveUp
	}
	return <-s.draft.wake
}

// withdraw ends an op that is held or queued, and leaves its waiter to the caller. With
// no err, the op was cancelled.
func (s *submission) withdraw(err error) bool {
	if !s.draft.viaBacklog || !s.dev.withdrawHeld(s) {
		if s.lane == nil {
			return false // the backlog has refused it
		}
		switch s.lane.withdraw(s) {
		case admit.TooLate:
			return false
		case admit.FromOffer:
			<-s.draft.wake
		}
	}
	s.state.Store(withdrawn)
	s.endJob()
	s.err = err
	s.release(s.unawaited())
	s.dev.domain.Active.Leave()
	s.drop() // for the lane
	return true
}

// leaveIssuer reports whether the op was left in a batch that is still being issued.
func (s *submission) leaveIssuer() bool {
	for {
		from, to := s.state.Load(), abandoned
		switch from {
		case held, queued:
			// The submitter's next op must be ordered after this one. Whoever has it is a few
			// steps from placing or refusing it, none of which waits.
			runtime.Gosched()
			continue
		case placed:
			if s.recalls {
				to = withdrawn
			}
		case started:
		default:
			return false
		}
		if s.state.CompareAndSwap(from, to) {
			return true
		}
	}
}
