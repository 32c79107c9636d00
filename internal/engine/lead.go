package engine

// A batch is issued by its leader, on the leader's own thread, because a hand-off to a
// worker would double a small op's latency. But a leader must be able to return when its
// ctx ends, so it makes only calls that cannot block. At the first that might, the lane
// stalls: a goroutine takes over where the leader stopped, and the leader waits like any
// other submitter. A lane has at most one such goroutine, which bounds the threads.
//
// User code is the exception. It runs on its submitter's goroutine, which is recalled for it.

import (
	"time"

	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// A halt is why issuing stopped.
type halt uint8

const (
	batchIssued halt = iota
	wouldBlock
	submitterRecalled
)

// lead places and issues the batch, on the goroutine of own's submitter. It reports
// whether that submitter has nothing more to wait for.
func (l *lane) lead(own *submission) (done bool) {
	pause.Here()
	l.place()
	pause.Here()
	return l.issue(own)
}

// issue takes the batch as far as it can. own is nil on the goroutine of a stalled lane.
func (l *lane) issue(own *submission) (done bool) {
	switch l.issueBound(own != nil) {
	case wouldBlock:
		l.issueInBackground()
		return false
	case submitterRecalled:
		l.batch[0].draft.wake <- recall
		return false
	}

	// A lone Run spins for its own work, and leaves the reactor asleep if it sees it end.
	spins := own != nil && own.mode == running && len(l.batch) == 1
	extra := l.publish(own)
	if !spins {
		l.arm()
	}
	// The next leader is in this processor's run queue, and must not wait out a spin.
	handedOver := l.resign(extra)
	if spins && (handedOver || !l.watch.Spin(own.entry.Seq, own.entry.Estimate)) {
		l.arm()
	}
	return own != nil && own.mode != running
}

// stallGrace is how long TrySubmit waits for a stalled lane. Most stalls, such as building
// a chain or a session's function, are over by then.
const stallGrace = 5 * time.Millisecond

// queueCommands leaves room, under the 1,021 commands at which CUDA blocks, for one op's waits and mark.
const queueCommands = 896

// mayBlock reports whether the driver might keep a prompt issuer waiting. If not, the
// issuer is guarded from then on.
func (l *lane) mayBlock() bool {
	dom := l.dev.domain
	if l.admitted+l.extra > queueCommands || l.adoption != nil || l.hasPeers {
		return true
	}
	// With more busy streams than hardware queues, any of them may share one.
	if streams, commands := dom.Traffic.Load(); streams > dom.Info.Queues && commands+l.extra > queueCommands {
		return true
	}
	l.guarded = l.guarded || dom.Traffic.BeginPrompt()
	return !l.guarded
}

func (l *lane) unguard() {
	if l.guarded {
		l.guarded = false
		l.dev.domain.Traffic.EndPrompt()
	}
}

func (l *lane) issueInBackground() {
	l.progress.stall()
	l.batch[0].state.CompareAndSwap(recalled, started)
	l.mu.Lock()
	if len(l.stranded) == 0 {
		for _, s := range l.batch {
			s.holders.Add(1)
			l.stranded = append(l.stranded, s)
		}
	}
	l.mu.Unlock()
	l.detached = true
	if l.dev.domain.Failure() != nil {
		l.failStalled()
	}
	go l.issue(nil)
}

func (l *lane) takeStranded() (stranded []*submission) {
	l.mu.Lock()
	defer l.mu.Unlock()
	stranded, l.stranded = l.stranded, nil
	return stranded
}

// failStalled fails the ops of a stalled batch, which the watch does not have yet.
func (l *lane) failStalled() {
	for _, s := range l.takeStranded() {
		awaited := s.leaveIssuer()
		if state := s.state.Load(); state == abandoned || state == withdrawn {
			s.fail(l.dev.domain.Failure())
		}
		if awaited && s.mode != running {
			s.draft.wake <- accepted
		}
		s.drop()
	}
}

// issueBound is advance with the device current.
func (l *lane) issueBound(prompt bool) halt {
	dom := l.dev.domain
	// A session's function is the submitter's own to wait for.
	if prompt && !l.batch[0].recalls && l.mayBlock() {
		return wouldBlock
	}
	if a := l.adoption; a != nil {
		if !a.hold(prompt) {
			return wouldBlock
		}
		defer a.mu.Unlock()
	}
	previous, err := dom.Bind()
	if err != nil {
		// The ops have their places, so even failed they need their waits and signals.
		l.failRest(err)
		if previous, err = dom.Bind(); err != nil {
			dom.Lose(err)
			defer l.unguard()
			return l.advance(prompt)
		}
	}
	exited := true
	defer func() {
		dom.Unbind(previous)
		l.unguard()
		if exited { // a session's function has ended its goroutine
			l.failRest(promise.Panicked(nil))
			l.issueInBackground()
		}
	}()
	stopped := l.advance(prompt)
	exited = false
	return stopped
}

func (l *lane) failRest(err error) {
	for _, s := range l.batch[l.next:] {
		if s.err == nil {
			s.err = err
		}
	}
}

// publish hands the issued batch to the watch, and lets the submitters of futures
// return. It returns the commands issued beyond those admitted.
func (l *lane) publish(own *submission) (extra int) {
	now := reactor.Now()
	var fused, uploaded, downloaded int
	for i, s := range l.batch {
		s.entry.Since = now
		if i > 0 {
			l.batch[i-1].entry.Next = &s.entry
		}
		if s.fused {
			fused++
		}
		awaited := s.endIssuing()
		if s.err != nil {
			s.fail(s.err)
		} else if s.state.Load() != withdrawn {
			uploaded, downloaded = uploaded+s.draft.plan.Uploaded, downloaded+s.draft.plan.Downloaded
		}
		if awaited && s.mode != running && s != own {
			l.toWake = append(l.toWake, s.draft.wake)
		}
	}
	if l.detached {
		l.detached = false
		for _, s := range l.takeStranded() {
			s.drop()
		}
	}
	l.counts.issued(fused, uploaded, downloaded)
	// From here on a submission can be recycled, unless its submitter is bound to wait.
	l.watch.Push(&l.batch[0].entry, &l.batch[len(l.batch)-1].entry)
	pause.Here()
	for _, wake := range l.toWake {
		wake <- accepted
	}
	extra = l.extra
	l.reset()
	l.progress.resume()
	return extra
}

// endIssuing reports whether the submitter is still there.
func (s *submission) endIssuing() (awaited bool) {
	return s.state.CompareAndSwap(placed, issued) || s.state.CompareAndSwap(started, issued) ||
		s.state.CompareAndSwap(recalled, issued)
}
