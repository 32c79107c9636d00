package reactor

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

// An Entry is work that has ended once its counter reaches Seq.
type Entry struct {
	Seq uint64
	// Next links the entries of one Push, and of one call to Retire.
	Next *Entry
	// Since is when the work was enqueued, by Now.
	Since int64
	// Takes is how long the work is expected to take, or is zero.
	Takes estimate.Duration
	Owner any
}

// Ending says what retired a chain of entries.
type Ending uint8

// The endings.
const (
	BySpin Ending = iota
	ByPoll
	ByCallback
	// ByFailure means that the work has not been seen to end.
	ByFailure
)

// Counter describes what a Watch watches.
type Counter struct {
	Word *atomic.Uint64
	// Notified says that whoever advances Word calls Reactor.Poke.
	Notified bool
	// Refresh, if set, brings Word up to date.
	Refresh func()
	// Yield has a spinning waiter let other goroutines run between looks.
	Yield      bool
	SpinBudget time.Duration
	// Retire gets every entry exactly once. It may run on the reactor, so it must
	// be brief and never block. Calls may overlap.
	Retire func(chain *Entry, by Ending)
	// Overdue, if set, is called on the reactor at each look that finds the first entry
	// still running after OverdueAfter. It must never block. A Notified counter may
	// get no such look.
	Overdue      func()
	OverdueAfter time.Duration
}

// none is Watch.next when no entry waits.
const none = math.MaxUint64

// A Watch is a counter and the FIFO of entries that wait for it.
type Watch struct {
	reactor      *Reactor
	word         *atomic.Uint64
	refresh      func()
	retire       func(*Entry, Ending)
	overdue      func()
	overdueAfter int64
	budget       int64
	notified     bool
	yield        bool

	next atomic.Uint64 // head.Seq or none; written under mu

	mu         sync.Mutex
	head, tail *Entry // mu
	armed      bool   // mu; among the machine's arrivals or busy watches
	failed     bool   // mu

	_ [64]byte
	// runningAt is when the first entry was last seen not to have ended.
	runningAt atomic.Int64
	pace      pace // the reactor's own
}

// Watch makes a watch. It costs nothing until armed, and needs no closing.
func (r *Reactor) Watch(c Counter) *Watch {
	if r.fakeClock {
		c.SpinBudget = 0 // it would never run out
	}
	w := &Watch{
		reactor: r, word: c.Word, refresh: c.Refresh, retire: c.Retire,
		budget: int64(c.SpinBudget), notified: c.Notified, yield: c.Yield,
		overdue: c.Overdue, overdueAfter: int64(c.OverdueAfter),
	}
	w.next.Store(none)
	w.runningAt.Store(Now())
	return w
}

// Push appends the chain from first to last, whose numbers do not decrease. The
// caller must then call Arm, unless its own Spin sees last finish.
func (w *Watch) Push(first, last *Entry) {
	w.mu.Lock()
	if w.failed {
		w.mu.Unlock()
		w.retire(first, ByFailure)
		return
	}
	if w.head == nil {
		w.head = first
		w.next.Store(first.Seq)
	} else {
		w.tail.Next = first
	}
	w.tail = last
	w.mu.Unlock()
}

// Arm has the reactor watch until no entry is left.
func (w *Watch) Arm() {
	if w.arm() {
		w.reactor.enlist(w)
	}
	// Even an armed watch needs the poke: its new head may be due before the
	// nap ends, or its callback may have come before the push.
	w.reactor.Poke()
}

func (w *Watch) arm() (enlist bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	enlist = !w.armed
	w.armed = true
	return enlist
}

// disarm loses to a Push that got in first.
func (w *Watch) disarm() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed = w.head != nil
	return !w.armed
}

// Reached is the counter's value.
func (w *Watch) Reached() uint64 {
	if w.refresh != nil {
		w.refresh()
	}
	return w.word.Load()
}

// RunningAt is when the entries that are being retired were last seen not to have ended. If they
// never were, it is before they were enqueued.
func (w *Watch) RunningAt() int64 { return w.runningAt.Load() }

// Collect retires the entries that have ended, on the caller's goroutine.
func (w *Watch) Collect() {
	if reached := w.word.Load(); reached >= w.next.Load() {
		w.collect(reached, BySpin)
	}
}

// Oldest returns when the first waiting entry was enqueued.
func (w *Watch) Oldest() (since int64, ok bool) {
	w.Each(func(e *Entry) bool {
		since, ok = e.Since, true
		return false
	})
	return since, ok
}

// Each visits the waiting entries in order, under the watch's lock, until visit
// returns false.
func (w *Watch) Each(visit func(*Entry) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for e := w.head; e != nil && visit(e); {
		e = e.Next
	}
}

// Fail retires every entry, now and from now on. Those the counter has not
// reached end ByFailure.
func (w *Watch) Fail() {
	w.collect(w.word.Load(), w.ending())
	w.mu.Lock()
	chain := w.head
	w.head, w.tail, w.failed = nil, nil, true
	w.next.Store(none)
	w.mu.Unlock()
	if chain != nil {
		w.retire(chain, ByFailure)
	}
	w.reactor.Poke()
}

func (w *Watch) ending() Ending {
	if w.notified {
		return ByCallback
	}
	return ByPoll
}

// poll is the reactor's look at one watch.
func (w *Watch) poll(now int64) (finished bool) {
	next := w.next.Load()
	if next == none {
		return false
	}
	if next != w.pace.seq {
		w.follow()
	}
	reached := w.Reached()
	if reached < next {
		w.runningAt.Store(now)
		if w.overdue != nil && now-w.pace.start >= w.overdueAfter {
			w.overdue()
		}
		return false
	}
	w.pace.freeAt = now
	return w.collect(reached, w.ending())
}

// follow starts pacing the entry now at the head.
func (w *Watch) follow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.head != nil {
		w.pace.begin(w.head)
	}
}

// collect retires the entries up to reached, outside the lock.
func (w *Watch) collect(reached uint64, by Ending) bool {
	w.mu.Lock()
	first := w.head
	var last *Entry
	var count uint64
	for e := first; e != nil && e.Seq <= reached; e = e.Next {
		last = e
		count++
	}
	if last == nil {
		w.mu.Unlock()
		return false
	}
	w.head, last.Next = last.Next, nil
	if w.head == nil {
		w.tail = nil
		w.next.Store(none)
	} else {
		w.next.Store(w.head.Seq)
	}
	w.mu.Unlock()

	w.reactor.ended[by].Add(count)
	w.retire(first, by)
	return true
}
