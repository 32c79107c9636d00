package engine

import (
	"context"
	"runtime"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// This file is the submitter's wait on a lane, and the ways in which that wait can end early.

// issueOrWait lasts from joining a lane to the submitter's last message. Meanwhile the submitter may be
// asked to issue: as the leader of a batch, or to run its own op's session.
func (s *submission) issueOrWait(ctx context.Context, leads bool) message {
	issuer := &s.lane.issuer
	if leads && issuer.lead(ctx, s) {
		return accepted
	}
	for {
		var done bool
		switch m := s.receive(ctx); m {
		case lead:
			s.lane.gather()
			done = issuer.lead(ctx, s)
		case recall:
			done = issuer.issue(ctx, s)
		default:
			return m
		}
		if done {
			return accepted
		}
	}
}

func (s *submission) receive(ctx context.Context) message {
	d := s.draft
	switch {
	case len(d.wake) > 0: // a Run that spun has its message, and Done would make the context allocate
		return <-d.wake
	case s.mode == trying:
		return s.receiveUnlessStalled(ctx)
	case ctx.Done() == nil:
		return <-d.wake
	}
	return s.receiveUntilDone(ctx)
}

func (s *submission) receiveUntilDone(ctx context.Context) message {
	d := s.draft
	for done := s.lane.relays.outlet(ctx.Done(), uint64(d.turn)); ; done = ctx.Done() {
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

// stallGrace is how long a stall may last before TrySubmit stops waiting for it. Most stalls,
// such as building a small graph or a session's function, are over by then.
const stallGrace = 400 * time.Microsecond

// receiveUnlessStalled is receive for TrySubmit, which waits only for a leader that is getting on.
func (s *submission) receiveUnlessStalled(ctx context.Context) message {
	for !s.sitOutStall() {
		look := time.NewTimer(stallGrace)
		select {
		case m := <-s.draft.wake:
			look.Stop()
			return m
		case <-ctx.Done():
			look.Stop()
			return s.giveUp()
		case <-look.C:
		}
	}
	switch {
	case s.withdraw(driver.ErrBusy):
		return tooBusy
	case s.lane.adoption != nil:
		// The stream's owner counts on the op being ahead of whatever the owner enqueues next.
		return s.receiveUntilDone(ctx)
	case !s.leaveIssuer():
		return <-s.draft.wake
	case s.state.Load() == withdrawn:
		return tooBusy
	}
	s.draft.copies.Detach(true)
	return leftBehind
}

// sitOutStall reports whether the lane has been stalled for stallGrace. It yields through that
// time, as a timer could be late by more. The yields are bounded for a fake clock, which they would stop.
func (s *submission) sitOutStall() (lasts bool) {
	for range 5000 {
		stalledFor, stalled := s.lane.progress.stalledFor()
		if !stalled || len(s.draft.wake) > 0 {
			return false
		}
		if stalledFor >= stallGrace {
			return true
		}
		runtime.Gosched()
	}
	return false
}
