package resource

// This file has what a device's signals share: their pinned pages, and their failure.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

const (
	// Each signal has a cache line to itself.
	signalStride    = 64
	signalPageBytes = 64 << 10
	signalBytes     = 8
)

type signalSet struct {
	// overdue says that a signal has been waited for long enough to suspect a fault.
	overdue atomic.Bool
	// pinning is held while a slot is sought, so that a crowd pins one page and not one each.
	pinning sync.Mutex

	mu      sync.Mutex
	roomy   map[*driver.Memory]*signalPage // mu; the pages that have both free and used slots
	watches map[*reactor.Word]struct{}     // mu
	err     error                          // mu; set by FailSignals
	// pacer never changes. Waiting for it makes the reactor look often, at the lanes too.
	pacer   *reactor.Word // mu
	pacedAt int64         // mu
}

// A signalPage lists its free slots by offset. Those from fresh on have never been used.
type signalPage struct {
	free  []int
	fresh int
}

func (s *Store) takeSignalSlot() (driver.Span, error) {
	set := &s.signals
	set.pinning.Lock()
	defer set.pinning.Unlock()
	if slot, ok := set.takeSlot(); ok {
		return slot, nil
	}
	mem, err := s.takePinned(signalPageBytes)
	if err != nil {
		return driver.Span{}, err
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.roomy == nil {
		set.roomy = map[*driver.Memory]*signalPage{}
	}
	set.roomy[mem] = &signalPage{fresh: signalStride}
	return mem.Whole().Sub(0, signalBytes), nil
}

func (set *signalSet) takeSlot() (slot driver.Span, ok bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for mem, page := range set.roomy {
		off := page.fresh
		if last := len(page.free) - 1; last >= 0 {
			off, page.free = page.free[last], page.free[:last]
		} else {
			page.fresh += signalStride
		}
		if len(page.free) == 0 && page.fresh == signalPageBytes {
			delete(set.roomy, mem)
		}
		return mem.Whole().Sub(off, signalBytes), true
	}
	return slot, false
}

// giveSignalSlot leaves an empty page with the spare pinned memory, for Trim or Close to unpin.
func (s *Store) giveSignalSlot(slot driver.Span) {
	set := &s.signals
	set.mu.Lock()
	defer set.mu.Unlock()
	page := set.roomy[slot.Mem]
	if page == nil {
		page = &signalPage{fresh: signalPageBytes}
		set.roomy[slot.Mem] = page
	}
	if page.free = append(page.free, slot.Off); len(page.free)*signalStride == page.fresh {
		delete(set.roomy, slot.Mem)
		s.putPinned(slot.Mem, signalPageBytes) // pinned.mu is taken under signals.mu
	}
}

func (set *signalSet) add(watch *reactor.Word, r *reactor.Reactor) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.watches == nil {
		set.pacer = r.Word(reactor.WordConfig{Memory: new(atomic.Uint64)})
		set.pacedAt = reactor.Now() - int64(closeWatch)
		set.watches = map[*reactor.Word]struct{}{set.pacer: {}}
	}
	set.watches[watch] = struct{}{}
	if set.err != nil {
		watch.Fail(set.err)
		set.pacer.Fail(set.err)
	}
}

func (set *signalSet) remove(watch *reactor.Word) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.watches, watch)
}

// FailSignals fails the futures of every signal that has not reached their values, now and from now on.
func (s *Store) FailSignals(err error) {
	set := &s.signals
	set.mu.Lock()
	if set.err == nil {
		set.err = err
	}
	watches := slices.Collect(maps.Keys(set.watches))
	set.mu.Unlock()
	for _, watch := range watches {
		watch.Fail(err)
	}
}

func (s *Store) noteSignalOverdue() {
	s.signals.overdue.Store(true)
	s.Domain.StartProbing()
}

// SignalOverdue reports whether, since it was last asked, a signal has been waited for so
// long that the driver should be asked about a fault.
func (s *Store) SignalOverdue() bool { return s.signals.overdue.Swap(false) }

// closeWatch is how long after a Store the lanes are watched closely.
const closeWatch = 4 * time.Millisecond

// watchLanes makes the reactor notice at once if a kernel ends soon. It would otherwise
// leave one that has run for long alone for milliseconds at a time.
func (set *signalSet) watchLanes() {
	now := reactor.Now()
	set.mu.Lock()
	pacer, due := set.pacer, now-set.pacedAt >= int64(closeWatch/2)
	if due {
		set.pacedAt = now
	}
	set.mu.Unlock()
	if due {
		ctx, cancel := context.WithTimeout(context.Background(), closeWatch)
		pacer.Reached(ctx, 1).OnResolve(cancel)
	}
}
