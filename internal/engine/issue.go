package engine

import (
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// An issuer is how far a lane's batch has got. Any step of issuing can stop before a call
// that may block, and be taken up again by another goroutine.
type issuer struct {
	batch []*submission
	next  int // in batch
	// admitted is the commands in flight with the batch, and extra those that it has issued beyond them.
	admitted, extra int
	// guarded says that the issuer is keeping the driver from stalling: see Traffic.BeginPrompt.
	guarded bool
	// detached says that the batch has been in the background.
	detached bool
	// hasPeers says that the batch uses other devices, whose stalls it cannot foresee.
	hasPeers bool

	// run is the ops whose works go to the provider in one call, and unissued what is left of those.
	run      []*submission
	works    []*driver.Work
	unissued driver.Batch

	unzeroed []*resource.Resource
	toWake   []chan message
}

func (i *issuer) reset() {
	i.batch, i.toWake, i.next, i.extra = emptied(i.batch), emptied(i.toWake), 0, 0
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}

// issuing is how far one op has got.
type issuing struct {
	// plain says that every step is a command, and mayZero that a buffer was unzeroed
	// when the op was placed.
	plain, mayZero bool
	begun          bool
	edgesDone      int
	edgeErr        error
	step           int                  // the first that is not on the stream
	zeroing        []*resource.Resource // what each of the first steps initialises, or nil
	work           driver.Work
	cursor         plan.Cursor
}

func (i *issuing) reset() { *i = issuing{zeroing: emptied(i.zeroing)} }

// charge counts commands that s takes beyond those that it was admitted with.
func (l *lane) charge(s *submission, commands int) {
	s.cost += commands
	l.extra += commands
}

// advance issues the rest of the batch. With prompt, it stops before a call that may block.
func (l *lane) advance(prompt bool) halt {
	if !l.flush(prompt) {
		return wouldBlock
	}
	for l.next < len(l.batch) {
		s := l.batch[l.next]
		if !s.draft.begun && !l.begin(s, prompt) {
			return wouldBlock
		}
		if !s.draft.plain {
			if stopped := l.issueSteps(s, prompt); stopped != batchIssued {
				return stopped
			}
		}
		l.add(s, len(s.draft.plan.Commands), s.entry.Seq)
		if l.next++; l.endsRun(s) && !l.flush(prompt) {
			return wouldBlock
		}
	}
	return batchIssued
}

// endsRun reports whether something of the engine's must come between s and the next op.
// Ops that share a signal share a mark too.
func (l *lane) endsRun(s *submission) bool {
	if l.next == len(l.batch) {
		return true
	}
	next := l.batch[l.next].draft
	if len(next.place.Edges) > 0 || !next.plain || (next.mayZero && l.followsBatch(next)) {
		return true
	}
	return s.needsMark() && (!s.draft.plan.Short || !next.plan.Short)
}

func (l *lane) followsBatch(d *draft) bool { return d.place.Follows >= l.batch[0].entry.Seq }

// begin does what must come before an op's steps: waits, then zeroing.
func (l *lane) begin(s *submission, prompt bool) bool {
	d := s.draft
	if (prompt && len(d.place.Edges) > 0 && l.mayBlock()) || !l.waitForEdges(s, prompt) {
		return false
	}
	d.begun = true
	if s.recalls && !s.start(prompt) {
		d.step = len(d.plan.Steps) // it was withdrawn
		return true
	}
	if d.mayZero {
		for _, u := range d.plan.Uses {
			if u.Res.Unzeroed.Load() {
				l.unzeroed = append(l.unzeroed, u.Res)
			}
		}
		var fills int
		d.zeroing, fills = d.plan.ZeroFirst(l.unzeroed, d.zeroing)
		l.charge(s, fills)
		l.unzeroed = emptied(l.unzeroed)
	}
	return true
}

// start commits an op that has user code, unless it was withdrawn.
func (s *submission) start(bySubmitter bool) bool {
	if bySubmitter {
		return s.state.CompareAndSwap(placed, recalled)
	}
	return s.state.CompareAndSwap(placed, started)
}

// add puts the commands of s, up to step end, in the run.
func (l *lane) add(s *submission, end int, seq uint64) {
	d := s.draft
	d.work = driver.Work{Seq: seq, Short: d.plan.Short, Brief: d.brief, Follows: !l.unordered || l.followsBatch(d)}
	if s.err == nil {
		d.work.Commands = d.plan.Commands[d.step:end]
	}
	l.run, l.works = append(l.run, s), append(l.works, &d.work)
	l.unissued.Works = l.works
}

// flush gives the run to the provider, and reports whether all of it is on the stream.
func (l *lane) flush(prompt bool) bool {
	if len(l.run) == 0 {
		return true
	}
	if b := &l.unissued; len(b.Works) > 0 {
		if prompt && l.mayBlock() {
			return false
		}
		b.Prompt, b.Idle, b.Calm = prompt, l.load.Load() == 1, !l.dev.backlog.crowded.Load()
		pause.Here()
		l.stream.Issue(b)
		pause.Here()
		if len(b.Works) > 0 {
			return false
		}
		for _, s := range l.run {
			s.noteWork()
		}
	}
	last := l.run[len(l.run)-1]
	if w := &last.draft.work; w.Seq != 0 {
		if w.Unsignalled {
			if prompt {
				return false
			}
			l.signalByHand(w.Seq)
		}
		if last.needsMark() {
			l.mark(last)
		}
		l.progress.advance(w.Seq)
	}
	l.run, l.works = emptied(l.run), emptied(l.works)
	return true
}

// noteWork takes in what became of the op's work.
func (s *submission) noteWork() {
	d, w := s.draft, &s.draft.work
	for i := d.step; i < min(d.step+w.Done, len(d.zeroing)); i++ {
		if res := d.zeroing[i]; res != nil {
			res.Unzeroed.Store(false)
		}
	}
	d.step += w.Done
	s.fused = s.fused || w.Fused
	if err := s.dev.domain.Checked(w.Err); err != nil && s.err == nil {
		if s.err = err; w.Done < len(w.Commands) {
			s.err = d.plan.InStep(d.step, err)
		}
	}
}

// signalByHand is for a stream that would not take a signal.
func (l *lane) signalByHand(seq uint64) {
	if l.sync() {
		l.order.Counter.Store(seq)
	}
}

// sync is the last resort when a stream cannot be tracked: wait for it. If that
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
