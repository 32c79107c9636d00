package resource

// Allocations that wait for memory form a line. Only its head tries to allocate, again each
// time that memory comes back. The head joins the line before it tries, and a release looks
// at the line after it has given its memory back, so the head misses none.
//
// A request often takes an input and then waits for an output. A goroutine that still has a buffer
// from AllocWait is a holder, and takes its place by when it asked for its last one. So requests
// that have begun are finished before more begin, and yet nobody is passed for ever.
//
// Holders can still fill the device and wait for one another. Any goroutine may free any buffer,
// so no deadlock is certain. The line is stuck once the device has been idle for a while, with
// nobody served and no fall in the memory in use. Then one waiter is refused.

import (
	"container/list"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	lineTick = 25 * time.Millisecond
	// deadlockAfter is the wait when there are several holders and all of them are in line, and
	// stuckAfter when some other goroutine might yet free memory.
	deadlockAfter = 100 * time.Millisecond
	stuckAfter    = 2 * time.Second
	// collectEvery is how often a line that does not move looks for dropped buffers.
	collectEvery = 500 * time.Millisecond
)

type line struct {
	length  atomic.Int32 // written under mu
	tickets atomic.Uint64
	alarm   alarm // set while anyone waits

	mu      sync.Mutex
	places  list.List         // mu; of *place, by ticket
	holders map[uint64]holder // mu; by goroutine
	// Since a waiter was last served: the time, how much of that the device was idle, and the least memory in use.
	waited, idle time.Duration // mu
	leastInUse   int64         // mu
}

type holder struct {
	buffers    int
	lastTicket uint64
}

// A place is one call of AllocWait.
type place struct {
	goroutine, ticket uint64
	try               chan struct{}
	refused           chan error
	element           *list.Element // line.mu
}

func placeAt(e *list.Element) *place { return e.Value.(*place) }

// join adds a place, which is told to try at once if it is the head.
func (l *line) join(goroutine, ticket uint64) *place {
	p := &place{goroutine: goroutine, ticket: ticket, try: make(chan struct{}, 1), refused: make(chan error, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	var behind *list.Element
	if h, holds := l.holders[goroutine]; holds {
		p.ticket = h.lastTicket
		for behind = l.places.Front(); behind != nil && placeAt(behind).ticket < p.ticket; {
			behind = behind.Next()
		}
	}
	p.element = l.places.PushBack(p)
	if behind != nil {
		l.places.MoveBefore(p.element, behind)
	}
	if l.length.Add(1) == 1 {
		l.noteProgress()
	}
	if p.element == l.places.Front() {
		l.wakeHead()
	}
	l.alarm.set()
	return p
}

func (l *line) leave(p *place, served bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if served {
		l.noteProgress()
	}
	l.remove(p)
}

// remove may be called again. Its caller holds mu, as do those of noteProgress and wakeHead.
func (l *line) remove(p *place) {
	if p.element == nil {
		return
	}
	wasHead := p.element == l.places.Front()
	l.places.Remove(p.element)
	p.element = nil
	l.length.Add(-1)
	if wasHead {
		l.wakeHead()
	}
}

func (l *line) noteProgress() { l.waited, l.idle, l.leastInUse = 0, 0, math.MaxInt64 }

func (l *line) wakeHead() {
	if head := l.places.Front(); head != nil {
		select {
		case placeAt(head).try <- struct{}{}:
		default:
		}
	}
}

// memoryCameBack costs one atomic load while nobody waits.
func (l *line) memoryCameBack() {
	if l.length.Load() > 0 {
		l.mu.Lock()
		l.wakeHead()
		l.mu.Unlock()
	}
}

// hold makes a goroutine the holder of a buffer, until letGo.
func (l *line) hold(res *Resource, goroutine, ticket uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holders == nil {
		l.holders = map[uint64]holder{}
	}
	res.holder = goroutine
	l.holders[goroutine] = holder{l.holders[goroutine].buffers + 1, ticket}
}

// letGo follows a buffer's last release.
func (l *line) letGo(res *Resource) {
	if res.holder == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.holders[res.holder]; h.buffers > 1 {
		l.holders[res.holder] = holder{h.buffers - 1, h.lastTicket}
	} else {
		delete(l.holders, res.holder)
	}
	res.holder = 0
}

// watchLine is one tick.
func (s *Store) watchLine() {
	l := &s.waiting
	l.mu.Lock()
	mustCollect := l.places.Len() > 0 && l.waited%collectEvery == lineTick
	l.waited += lineTick
	l.mu.Unlock()
	if mustCollect {
		s.collectDropped(s.collected.Load())
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.places.Len() == 0 {
		return
	}
	l.alarm.set()
	if inUse := s.held.deviceBytes.Load(); inUse < l.leastInUse {
		l.leastInUse, l.idle = inUse, 0
	} else if s.Domain.Active.Count() == 0 {
		l.idle += lineTick
		l.unstick()
	}
}

// unstick refuses a waiter if the line is stuck: the newest holder, whose caller then has
// memory to free, or else the head.
func (l *line) unstick() {
	if l.idle < deadlockAfter {
		return
	}
	var holders []*place
	for e := l.places.Front(); e != nil; e = e.Next() {
		if _, holds := l.holders[placeAt(e).goroutine]; holds {
			holders = append(holders, placeAt(e))
		}
	}
	head := placeAt(l.places.Front())
	deadlocked := len(holders) > 1 && len(holders) == len(l.holders)
	switch {
	case !deadlocked && l.idle < stuckAfter:
	case len(holders) == 0:
		l.refuse(head, "no buffer is being freed")
	case holders[0] != head:
		// Perhaps only its turn keeps the holder from finishing.
		holders[0].ticket = head.ticket
		l.places.MoveToFront(holders[0].element)
		l.wakeHead()
	default:
		l.refuse(holders[len(holders)-1], fmt.Sprintf("%d of the %d goroutines that wait hold buffers, this one too; "+
			"free them, or allocate all that a request needs as one buffer", len(holders), l.places.Len()))
		l.idle -= deadlockAfter // the time that the caller has to free them
	}
}

func (l *line) refuse(p *place, why string) {
	p.refused <- fmt.Errorf("%w: nothing can come free, as the device is idle and %s", driver.ErrOutOfMemory, why)
	l.remove(p)
}
