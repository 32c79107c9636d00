package engine

import (
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// This file gives a placed batch to the provider. Each function here can stop before a call that
// may block, and be called again by another goroutine, so all progress is kept in fields.

// issuing is how far one op has got.
type issuing struct {
	// onlyCommands says that the provider can take the whole op in one call, with no step of the issuer's in it.
	onlyCommands bool
	// mayZero says that a buffer was unzeroed when the op was placed.
	mayZero bool
	// inspectedOnStream says that a guard inspects the op, and not the issuer.
	inspectedOnStream bool
	begun             bool
	edgesDone         int
	edgeErr           error
	step              int                  // the first that is not on the stream
	zeroing           []*resource.Resource // the buffer that each of the first steps initialises, or nil
	work              driver.Work
	cursor            plan.Cursor
}

// charge counts commands that s takes beyond those that s was admitted with.
func (i *issuer) charge(s *submission, commands int) {
	s.commands += commands
	i.extra += commands
}

// advance issues the rest of the batch.
func (i *issuer) advance() halt {
	if !i.flush() {
		return wouldBlock
	}
	for i.next < len(i.batch) {
		s := i.batch[i.next]
		if !s.draft.begun && !i.begin(s) {
			return wouldBlock
		}
		if !s.draft.onlyCommands {
			if stopped := i.issueSteps(s); stopped != batchIssued {
				return stopped
			}
		}
		i.add(s, len(s.draft.plan.Commands), s.entry.Seq)
		i.next++
		if (i.next == len(i.batch) || i.mustFlushBetween(s, i.batch[i.next])) && !i.flush() {
			return wouldBlock
		}
	}
	return batchIssued
}

// mustFlushBetween reports whether the provider must have s before the issuer can begin next.
// Ops that share a signal share an event too.
func (i *issuer) mustFlushBetween(s, next *submission) bool {
	d := next.draft
	if len(d.place.Edges) > 0 || !d.onlyCommands || (d.mayZero && i.dependsOnBatch(d)) {
		return true
	}
	return i.owesEvent && (!s.sharesSignal() || !next.sharesSignal())
}

func (i *issuer) dependsOnBatch(d *draft) bool { return d.place.Follows >= i.batch[0].entry.Seq }

// begin does what must come before an op's steps: waits, inspection, then zeroing. It reports false if it would block.
func (i *issuer) begin(s *submission) bool {
	d := s.draft
	if len(d.place.Edges) > 0 && (i.mustStall() || !i.waitForEdges(s)) {
		return false
	}
	d.begun, s.waited = true, len(d.place.Edges) > 0 || i.adoption != nil
	if s.sessionOnSubmitter && !s.start(i.blocking) {
		d.step = len(d.plan.Steps) // the op was withdrawn, and only its signal is issued
		return true
	}
	s.inspect(notIssued)
	if d.mayZero {
		for _, u := range d.plan.Uses {
			if u.Res.Unzeroed.Load() {
				i.unzeroed = append(i.unzeroed, u.Res)
			}
		}
		var fills int
		d.zeroing, fills = d.plan.ZeroFirst(i.unzeroed, d.zeroing)
		i.charge(s, fills)
		i.unzeroed = emptied(i.unzeroed)
	}
	return true
}

// add puts the commands of s, up to step end, in the run. seq is 0 if more of s will follow.
func (i *issuer) add(s *submission, end int, seq uint64) {
	d := s.draft
	d.work = driver.Work{Seq: seq, Brief: s.sharesSignal(), Quick: s.cost.Quick(), Follows: !i.unordered || i.dependsOnBatch(d)}
	if s.err == nil {
		d.work.Commands = d.plan.Commands[d.step:end]
	}
	i.run, i.works = append(i.run, s), append(i.works, &d.work)
	i.unissued.Works, i.owesEvent = i.works, i.owesEvent || s.needsEvent()
}

// flush gives the run to the provider, and reports whether all of the run is on the stream.
func (i *issuer) flush() bool {
	if len(i.run) == 0 {
		return true
	}
	if b := &i.unissued; len(b.Works) > 0 {
		if i.mustStall() {
			return false
		}
		b.Conditions = driver.Conditions{
			Blocking: i.blocking, Idle: i.load.Load() == 1, Crowded: i.dev.gate.machine.Crowded(), Lengthy: i.besideLengthy(),
		}
		pause.Here()
		i.stream.Issue(b)
		pause.Here()
		if len(b.Works) > 0 {
			return false
		}
		failed := false
		for _, s := range i.run {
			if failed {
				s.inspect(wasIssued) // its first inspection came before that failure
			}
			s.noteWork()
			failed = failed || s.err != nil
		}
	}
	last := i.run[len(i.run)-1]
	if w := &last.draft.work; w.Seq != 0 {
		if w.Unsignalled {
			if i.blocking == driver.NonBlocking {
				return false
			}
			i.signalByHand(w.Seq)
		}
		if i.owesEvent && i.recordAfter(w.Seq) {
			i.charge(last, 1)
		}
		// All that later ops may read of these is written by now: see order.Point.Pending.
		i.progress.advance(w.Seq)
	}
	i.run, i.works, i.owesEvent = emptied(i.run), emptied(i.works), false
	return true
}

// noteWork takes in what the provider made of the op's work.
func (s *submission) noteWork() {
	d, w := s.draft, &s.draft.work
	for step := d.step; step < min(d.step+w.Done, len(d.zeroing)); step++ {
		if res := d.zeroing[step]; res != nil {
			res.Unzeroed.Store(false)
		}
	}
	d.step += w.Done
	s.fused = s.fused || w.Fused
	if w.Err == nil {
		return
	}
	err := s.dev.domain.Checked(w.Err)
	if w.Done < len(w.Commands) {
		err = d.plan.InStep(d.step, err)
	}
	s.setError(err)
}

// signalByHand advances the counter of a stream that would not take a signal.
func (l *lane) signalByHand(seq uint64) {
	if l.sync() {
		l.order.Counter.Store(seq)
	}
}

// sync is the last resort when a stream cannot be tracked: wait for the stream. If that
// fails too, nothing is known of the device any more.
func (l *lane) sync() bool {
	if l.dev.domain.Failure() != nil {
		return false
	}
	err := l.stream.Sync()
	if err != nil {
		l.dev.domain.Lose(err)
	}
	return err == nil
}
