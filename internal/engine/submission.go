package engine

// A submission is in one state:
//
//	from      to         made by    when
//	held      queued     anyone     the backlog finds that the work ahead is about to end
//	held,
//	queued    withdrawn  submitter  its ctx ends, or TrySubmit finds no room
//	                     anyone     the device stops
//	queued    placed     leader     its batch has its place in the order
//	placed    abandoned  submitter  it leaves a stalled batch; the op runs whole without its slices
//	                     anyone     the device fails
//	placed    issued     issuer     it is on the stream
//
// An op with user code is not abandoned from placed but withdrawn, and only its signal is
// issued. From its first step until it is issued, it is in one of two more states:
//
//	recalled  its submitter is the issuer, or is being woken to be
//	started   the lane's goroutine is the issuer; it may be abandoned, or recalled
//
// A withdrawn op has no effect. The state settles whether the op runs, and who waits for
// it to be issued. Who resolves it is settled apart, in the same way for Run and Submit:
// completion, failure and cancellation race to take the waiter from its slot.

import (
	"context"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
)

type state = uint32

const (
	queued state = iota
	held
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
	submitting             // Submit: it waits until the op is on its stream
	trying                 // TrySubmit
)

// A message wakes a submitter. One is sent only when the last has been received.
type message uint8

const (
	lead     message = iota // gather a batch and issue it
	recall                  // go on issuing: the op's user code is next
	accepted                // to Submit: the op is on its stream, or its future has failed
	finished                // to Run: the work has ended; deliver and release it
	failed                  // to Run: the op failed with draft.failure; the lane releases it
	// These are not sent.
	gaveUp     // the submitter's ctx ended first
	tooBusy    // TrySubmit has withdrawn from a stalled lane
	leftBehind // TrySubmit has left its op in a stalled batch
)

// A submission is one use of an op. It holds what the op uses until the work has
// ended, whether or not anyone still waits.
type submission struct {
	entry    reactor.Entry
	op       *plan.Node
	dev      *Device
	lane     *lane
	draft    *draft
	held     []*resource.Resource
	estimate *estimate

	ticket reactor.Ticket
	err    error
	// For the observer.
	name        string
	submittedAt int64

	commands int
	state    atomic.Uint32
	// holders are the submitter and the lane. The last to let go recycles the submission.
	holders atomic.Int32
	mode    mode
	// needsDraft says that ending the op takes its draft, and delivers that it takes
	// more than the reactor may do.
	needsDraft, delivers bool
	// recalls says that the op has user code, which runs on its submitter's goroutine.
	recalls bool
	hasJob  bool // in the backlog's accounts
	fused   bool
}

func (s *submission) place() { s.state.Store(placed) }

// start commits an op that has a session, unless the op was withdrawn. Only a submitter issues without blocking.
func (s *submission) start(issuer driver.Blocking) bool {
	if issuer == driver.NonBlocking {
		return s.state.CompareAndSwap(placed, recalled)
	}
	return s.state.CompareAndSwap(placed, started)
}

// recall reports whether the submitter is still there, to run the op's session.
func (s *submission) recall() bool { return s.state.CompareAndSwap(started, recalled) }

// leaveToLane undoes recall.
func (s *submission) leaveToLane() { s.state.CompareAndSwap(recalled, started) }

// endIssuing reports whether the submitter is still there.
func (s *submission) endIssuing() (submitterWaits bool) {
	return s.state.CompareAndSwap(placed, issued) || s.state.CompareAndSwap(started, issued) ||
		s.state.CompareAndSwap(recalled, issued)
}

// setError fails an op that is being issued. The first error stands.
func (s *submission) setError(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *submission) drop() {
	if s.holders.Add(-1) == 0 {
		s.recycle()
	}
}

func (s *submission) recycle() {
	d := s.dev
	s.dropDraft()
	clear(s.held)
	*s = submission{held: s.held[:0]}
	d.submissions.Put(s)
}

// unawaited is the outcome of an op that has ended with nobody to deliver to.
func (s *submission) unawaited() Outcome {
	if s.err != nil {
		return Failed
	}
	return Cancelled
}

// takeWaiter races for the right to resolve the op.
func (s *submission) takeWaiter() waiter {
	if w, ok := s.dev.cfg.Reactor.Slots.Take(s.ticket).(waiter); ok && w.stillWaits() {
		return w
	}
	return nil
}

// named is err as the submitter gets it.
func (s *submission) named(err error) error {
	if s.state.Load() == withdrawn {
		return s.op.NotStarted(err)
	}
	return s.op.Failed(err)
}

// detach keeps the issuer of an abandoned op off its slices. It is only for whoever has
// taken the waiter: until then the op may yet finish, and must have whole downloads.
func (s *submission) detach() {
	if s.state.Load() == abandoned {
		s.draft.copies.Detach(false)
	}
}

// fail resolves the op with err, unless it has resolved. Whatever was enqueued stays in flight.
func (s *submission) fail(err error) {
	if w := s.takeWaiter(); w != nil {
		s.detach()
		s.counts().add(Failed)
		w.fail(s.named(err))
	}
}

// cancelled counts an op whose submitter has given up and taken its waiter, and returns its error.
func (s *submission) cancelled(ctx context.Context) error {
	s.detach()
	s.counts().add(Cancelled)
	if s.state.Load() == withdrawn {
		s.dev.totals.dropped.Add(1)
	}
	return s.named(promise.ContextError(ctx))
}

// counts is the lane's, or the device's for an op that never reached one.
func (s *submission) counts() *counts {
	if s.lane == nil {
		return &s.dev.totals.held
	}
	return &s.lane.counts
}

// refuse fails an op that will never be on its stream.
func (s *submission) refuse(err error) {
	s.err = err
	s.state.Store(withdrawn)
	s.endJob()
	s.release(Failed)
	s.fail(err)
	s.dev.domain.Active.Leave()
	if s.mode != running {
		s.draft.wake <- accepted
	}
	s.drop()
}
