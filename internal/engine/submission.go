package engine

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/estimate"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// A submission that has passed the gate is in one of these states, and this file makes every change of state:
//
//	from      to         made by    when
//	queued    withdrawn  submitter  its context ends, or TrySubmit finds no room
//	                     anyone     the device stops
//	queued    placed     leader     its batch has its place in the order
//	placed    abandoned  submitter  it leaves a stalled batch; the op runs whole without its slices
//	                     anyone     the device fails
//	placed    issued     issuer     the op is on the stream
//
// An op with a session is not abandoned from placed but withdrawn, and only its signal is
// issued. From its first step until it is issued, such an op is in one of two more states:
//
//	recalled  its submitter is the issuer, or is being woken to be
//	started   the stalled lane's goroutine is the issuer; the op may be abandoned, or recalled
//
// A withdrawn op has no effect. The state settles whether the op runs, and who waits for
// it to be issued. Who resolves the op is settled apart, in the same way for Run and Submit:
// completion, failure and cancellation race to take the op's waiter from its slot.
//
// However it goes, every submission comes to end exactly once.
type state = uint32

const (
	queued state = iota
	placed
	started
	recalled
	issued
	abandoned
	withdrawn
)

type mode uint8

const (
	running    mode = iota // Run: the submitter waits for the result
	submitting             // Submit: the submitter waits until the op is on its stream
	trying                 // TrySubmit: as Submit, but it never waits for room
)

// A message wakes a submitter. One is sent only when the last has been received.
type message uint8

const (
	passed   message = iota // the op is through the gate
	lead                    // gather a batch and issue it
	recall                  // go on issuing: the op's session is next
	accepted                // to Submit: the op is on its stream, or its future has failed
	finished                // to Run: the work has ended; deliver it
	failed                  // to Run: the op failed with draft.failure; the lane will end it

	// These are not sent, but are the other ways in which a submitter's wait ends.
	gaveUp     // the submitter's context ended first
	tooBusy    // TrySubmit has withdrawn from a stalled lane
	leftBehind // TrySubmit has left its op in a stalled batch
)

// A submission is one use of an op. It holds what the op uses until the work has
// ended, whether or not anyone still waits.
type submission struct {
	entry reactor.Entry
	op    *plan.Node
	dev   *Device
	lane  *lane // nil until the op is picked one
	draft *draft
	held  []*resource.Resource

	steps  estimate.Steps
	cost   admit.Cost
	stream *admit.Stream // the gate's view of the lane that the op must take or wait for, or nil
	// commands is the room that the op takes on its lane.
	commands int

	ticket reactor.Ticket
	err    error
	fate   *fate // nil for a Run that has no guard

	observed *observed // nil unless the device has an observer

	state atomic.Uint32
	// holders are the submitter and the op's own end. The last to let go recycles the submission.
	holders atomic.Int32
	mode    mode
	passage admit.Passage // Held until the op is through the gate
	// known says that the op's time on the device can be foreseen.
	known bool
	// counted says that Stats has the op among those submitted, before any lane does.
	counted bool
	// needsDraft says that the op has staging, host buffers or results, which its end must release.
	needsDraft bool
	// delivers says that ending the op copies results out, which the reactor must not do.
	delivers bool
	// sessionOnSubmitter says that the op has a session whose function runs on the submitter's goroutine.
	sessionOnSubmitter bool
	// hostSession says that the op has a session whose function runs in stream order.
	hostSession bool
	fused       bool
	// waited says that the op may have waited on the device for other work, so its time there says little.
	waited bool
	// retired says that the op's lane has given back its room, and the gate's.
	retired bool
}

// newSubmission counts an activity of the device, which lasts until the submission's end.
func (d *Device) newSubmission(ctx context.Context, op *plan.Node, how mode) (*submission, error) {
	if d == nil || d.domain == nil {
		return nil, domain.ErrNoDevice
	}
	kept := d.observer.keep(ctx)
	if err := d.domain.Begin(); err != nil {
		d.totals.turnedAway(Failed, false)
		if d.observer != nil {
			now := reactor.Now()
			d.observer.report(rawEvent{op: op.Name(), kept: kept, err: err, lane: -1, outcome: Failed, submitted: now, ended: now})
		}
		return nil, err
	}
	s := d.submissions.Get().(*submission)
	s.dev, s.op, s.mode, s.draft = d, op, how, d.drafts.Get().(*draft)
	s.entry.Owner, s.draft.moment = s, spoil.Now()
	s.holders.Store(2)
	if d.observer != nil {
		if s.observed == nil {
			s.observed = new(observed)
		}
		*s.observed = observed{name: op.Name(), submittedAt: reactor.Now(), kept: kept}
	}
	return s, nil
}

func (s *submission) blocking() driver.Blocking { return s.mode != trying }

// turnAway ends an op that never reached a lane, and returns the submitter's error.
func (s *submission) turnAway(err error) error {
	outcome := outcomeOf(err)
	if outcome == Failed && !errors.Is(err, driver.ErrBusy) {
		err = s.dev.spoilRefused(s.op, s.mode, err)
	}
	s.err = err
	s.dev.totals.turnedAway(outcome, s.counted)
	s.end(outcome, nil)
	err = s.op.NotStarted(s.err)
	s.drop()
	return err
}

// withdraw ends an op that is still in its lane's queue, and leaves the op's waiter to the
// caller, who is the submitter. With no err, the op was cancelled.
func (s *submission) withdraw(err error) bool {
	switch s.lane.withdraw(s) {
	case admit.TooLate:
		return false
	case admit.FromOffer:
		<-s.draft.wake
	}
	s.err = err
	s.state.Store(withdrawn)
	s.end(s.unawaited(), nil)
	return true
}

// refuse fails an op that its lane will not take, or has taken out of the queue.
func (s *submission) refuse(err error) {
	s.err = err
	s.state.Store(withdrawn)
	s.end(Failed, func() {
		s.fail(err)
		if s.mode != running {
			s.draft.wake <- accepted
		}
	})
}

// start commits an op that has a session, unless the op was withdrawn. Only a submitter issues without blocking.
func (s *submission) start(issuer driver.Blocking) bool {
	if issuer == driver.NonBlocking {
		return s.state.CompareAndSwap(placed, recalled)
	}
	return s.state.CompareAndSwap(placed, started)
}

func (s *submission) place() { s.state.Store(placed) }

// recall reports whether the submitter is still there, to run the op's session.
func (s *submission) recall() bool { return s.state.CompareAndSwap(started, recalled) }

// leaveToLane undoes recall.
func (s *submission) leaveToLane() { s.state.CompareAndSwap(recalled, started) }

// endIssuing reports whether the submitter is still there.
func (s *submission) endIssuing() (submitterWaits bool) {
	return s.state.CompareAndSwap(placed, issued) || s.state.CompareAndSwap(started, issued) ||
		s.state.CompareAndSwap(recalled, issued)
}

// leaveIssuer reports whether the op was left in a batch that is still being issued.
func (s *submission) leaveIssuer() bool {
	for {
		from, to := s.state.Load(), abandoned
		switch from {
		case queued:
			// The submitter's next op must be ordered after this one. Whoever has taken this one from
			// the queue is a few steps from placing or refusing it, none of which waits.
			runtime.Gosched()
			continue
		case placed:
			if s.sessionOnSubmitter {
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

// setError fails an op that is being issued. The first error stands.
func (s *submission) setError(err error) {
	if s.err == nil {
		s.err = s.inspection().fail(err, wasIssued)
	}
}

// takeWaiter races for the right to resolve the op.
func (s *submission) takeWaiter() waiter {
	if w, ok := s.dev.cfg.Reactor.Slots.Take(s.ticket).(waiter); ok && w.stillWaits() {
		return w
	}
	return nil
}

// fail resolves the op with err, unless the op has resolved. Whatever was enqueued stays in flight.
func (s *submission) fail(err error) {
	if w := s.takeWaiter(); w != nil {
		s.detach()
		s.lane.counts.resolved[Failed].Add(1)
		w.fail(s.named(err))
	}
}

// cancelled counts an op whose submitter has given up and taken its waiter, and returns the op's error.
func (s *submission) cancelled(ctx context.Context) error {
	s.detach()
	s.lane.counts.resolved[Cancelled].Add(1)
	if s.state.Load() == withdrawn {
		s.dev.totals.dropped.Add(1)
	}
	return s.named(promise.ContextError(ctx))
}

// detach keeps the issuer of an abandoned op off the user's slices. It is only for whoever has
// taken the waiter: until then the op may yet finish, and must have whole downloads.
func (s *submission) detach() {
	if s.state.Load() == abandoned {
		s.draft.copies.Detach(false)
	}
}

// named is err as the submitter gets it.
func (s *submission) named(err error) error {
	if _, skipped := err.(unstarted); skipped || s.state.Load() == withdrawn { //nolint:errorlint // not if it is another op's
		return s.op.NotStarted(err)
	}
	return s.op.Failed(err)
}

// unawaited is the outcome of an op that has ended with nobody to deliver to.
func (s *submission) unawaited() Outcome {
	if s.err != nil {
		return Failed
	}
	return Cancelled
}

func outcomeOf(err error) Outcome {
	if _, ok := errors.AsType[earlierFailure](err); ok {
		return Failed
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return Cancelled
	}
	return Failed
}

// end gives up all that the submission holds, and tells the observer. Then it calls resolve, if
// there is one: so whoever sees the result finds the op's memory free, and Close, which waits for
// the device's activities, finds the result there.
func (s *submission) end(outcome Outcome, resolve func()) {
	d := s.dev
	if s.needsDraft {
		s.draft.release(outcome == Completed)
	}
	for _, res := range s.held {
		res.Release()
	}
	if s.needsDraft {
		s.draft.leavePeers()
	}
	if s.lane != nil && !s.retired {
		s.vacateLane()
	}
	s.leaveGate()
	if s.hostSession {
		d.unsettled.Add(-1)
	}
	if d.observer != nil {
		d.observer.report(s.event(outcome))
	}
	if resolve != nil {
		resolve()
	}
	d.domain.Active.Leave()
	s.drop()
}

func (s *submission) drop() {
	if s.holders.Add(-1) > 0 {
		return
	}
	d := s.dev
	s.dropDraft()
	if s.observed != nil {
		*s.observed = observed{}
	}
	*s = submission{held: emptied(s.held), steps: emptied(s.steps), observed: s.observed}
	d.submissions.Put(s)
}
