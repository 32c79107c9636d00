package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A point is an op's place on a lane.
type point struct {
	lane *Lane
	seq  uint64
}

func (p point) pending() bool { return p.lane != nil && p.lane.counter.Load() < p.seq }

// An edge says that an op must wait for a point on another lane.
type edge struct {
	op    *record
	after point
}

// orderState is who last used a resource.
type orderState struct {
	write point   // dev.orderMu
	reads []point // dev.orderMu; since the write, at most one per lane

	// A copy of write, for hints that take no lock.
	writeLane atomic.Pointer[Lane]
	writeSeq  atomic.Uint64
}

func (s *orderState) lastWrite() point { return point{s.writeLane.Load(), s.writeSeq.Load()} }

// writingTail returns the lane whose newest op is still writing the resource.
func (s *orderState) writingTail() *Lane {
	if w := s.lastWrite(); w.pending() && w.lane.ordered.Load() == w.seq {
		return w.lane
	}
	return nil
}

func (s *orderState) hintWrite(p point) {
	s.writeLane.Store(p.lane)
	s.writeSeq.Store(p.seq)
}

func (s *orderState) noteWrite(p point) { s.write, s.reads = p, s.reads[:0] }

func (s *orderState) noteRead(p point) {
	for i := range s.reads {
		if s.reads[i].lane == p.lane {
			s.reads[i].seq = p.seq
			return
		}
	}
	s.reads = append(slices.DeleteFunc(s.reads, func(read point) bool { return !read.pending() }), p)
}

// order gives the batch its place among all the device's ops. A batch is ordered
// in one step, so edges point only to earlier batches and never form a cycle.
func (l *Lane) order() {
	clear(l.edges)
	l.edges = l.edges[:0]
	// This pass also takes the cache misses, which would otherwise come under the lock.
	seq := l.ordered.Load()
	for _, r := range l.batch {
		seq += 1 + uint64(r.plan.innerSignals)
		r.entry.Seq = seq
		for _, u := range r.plan.uses {
			if u.write {
				u.res.order.hintWrite(point{l, seq})
			}
		}
	}
	l.ordered.Store(seq)

	l.dev.orderMu.Lock()
	for _, r := range l.batch {
		seq := r.entry.Seq
		for _, u := range r.plan.uses {
			state := &u.res.order
			l.depend(r, state.write)
			// Whoever finds a buffer unzeroed may be the one to zero it.
			unzeroed := u.res.unzeroed.Load()
			if !u.write && !unzeroed {
				state.noteRead(point{l, seq})
				continue
			}
			r.hasPrelude = r.hasPrelude || unzeroed
			for _, read := range state.reads {
				l.depend(r, read)
			}
			state.noteWrite(point{l, seq})
		}
	}
	l.dev.orderMu.Unlock()
	for _, r := range l.batch {
		r.placed.Store(true)
	}
}

func (l *Lane) depend(r *record, p point) {
	if p.lane == l {
		r.followsBatch = r.followsBatch || p.seq >= l.batch[0].entry.Seq
		return
	}
	if !p.pending() {
		return
	}
	r.hasPrelude = true
	for i := len(l.edges) - 1; i >= 0 && l.edges[i].op == r; i-- {
		if after := &l.edges[i].after; after.lane == p.lane {
			after.seq = max(after.seq, p.seq)
			return
		}
	}
	l.edges = append(l.edges, edge{r, p})
}

var zeroByte = []byte{0}

// prelude enqueues what must come before an op: waits, then zeroing.
func (l *Lane) prelude(r *record) (err error) {
	for _, e := range l.edges {
		if e.op != r {
			continue
		}
		e.after.lane.enqueued.await(e.after.seq)
		if !e.after.pending() {
			continue
		}
		r.extraCost++
		if waitErr := l.dev.checked(l.waitFor(e.after)); waitErr != nil {
			// Later ops count on this one to come after the point, failed or not.
			e.after.lane.sync()
			err = fmt.Errorf("wait for another lane: %w", waitErr)
		}
	}
	for _, u := range r.plan.uses {
		if err == nil && u.res.unzeroed.Load() {
			r.extraCost++
			err = l.dev.checked(l.stream.Fill(u.res.mem.Whole(), zeroByte))
			u.res.unzeroed.Store(err != nil)
		}
	}
	return err
}

// markCount is about the most ops that a lane has in flight.
const markCount = 256

// A mark is an event recorded just after the op with that sequence number. When
// the ring wraps, a waiter gets a later op's event, which is late but safe.
type mark struct {
	seq   atomic.Uint64 // publishes event
	event driver.Event
}

// needsMark leaves out Run, as work that depends on one is rarely submitted before it returns.
func (r *record) needsMark() bool { return r.mode != running && r.plan.buffers > 0 }

// mark reports whether it recorded an event. Without one, waitFor still works.
func (l *Lane) mark(seq uint64) bool {
	m := &l.marks[seq%markCount]
	if l.dev.checked(l.record(l, &m.event)) != nil {
		return false
	}
	m.seq.Store(seq)
	return true
}

// record records an event, made on first use, at the end of a lane.
func (l *Lane) record(on *Lane, event *driver.Event) error {
	if *event == nil {
		made, err := l.dev.drv.NewEvent(false)
		if err != nil {
			return err
		}
		*event = made
	}
	return on.stream.Record(*event)
}

// waitFor uses the point's mark, or else waits for all that its lane holds now.
func (l *Lane) waitFor(p point) error {
	if m := &p.lane.marks[p.seq%markCount]; m.seq.Load() >= p.seq {
		return l.stream.Wait(m.event)
	}
	if err := l.record(p.lane, &l.spareEvent); err != nil {
		return err
	}
	return l.stream.Wait(l.spareEvent)
}

// progress is how far a lane's leaders have got. An op has its number before it
// is on the stream, and an event can stand only for what is there.
type progress struct {
	seq      atomic.Uint64
	waiters  atomic.Int32
	mu       sync.Mutex
	advanced sync.Cond
}

func (p *progress) advance(seq uint64) {
	p.seq.Store(seq)
	if p.waiters.Load() > 0 {
		p.mu.Lock()
		p.advanced.Broadcast()
		p.mu.Unlock()
	}
}

func (p *progress) await(seq uint64) {
	if p.seq.Load() >= seq {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters.Add(1)
	defer p.waiters.Add(-1)
	for p.seq.Load() < seq {
		p.advanced.Wait()
	}
}
