package resource

// This file gives spare memory back to the system: when something on the GPU runs out, when the
// user asks, and unasked. Other libraries and processes cannot ask, so while there is any spare
// a timer looks at it, and gives back what has lain unused for a whole period. When the GPU is
// nearly full, one tick is enough.

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	sweepTick      = 100 * time.Millisecond
	ticksPerPeriod = 20
	// A GPU is nearly full with less than this part of its memory left.
	nearlyFullPart = 16
	// leastWorthAsking is the least unused spare for which the provider is asked how full it is.
	leastWorthAsking = 32 << 20
)

// An alarm calls a function once, a while after it is set. Setting it costs one atomic load
// while it is set already.
type alarm struct {
	isSet atomic.Bool
	delay time.Duration
	timer *time.Timer
}

func (a *alarm) init(delay time.Duration, ring func()) {
	a.delay = delay
	a.timer = time.AfterFunc(time.Hour, func() {
		a.isSet.Store(false)
		ring()
	})
	a.timer.Stop()
}

func (a *alarm) set() {
	if !a.isSet.Load() && a.isSet.CompareAndSwap(false, true) {
		a.timer.Reset(a.delay)
	}
}

type sweeper struct {
	// alarm is set after anything has become spare.
	alarm alarm

	// mu is held across the provider calls that give spare memory back, so whoever gets it next
	// finds none on its way. It comes after allocMu, and before reapMu and pinMu.
	mu      sync.Mutex
	ticks   int  // mu
	stopped bool // mu; Close frees the rest
}

// WithRoom calls try and, if that runs out of device memory, calls it again once every device
// on the GPU has given back its spare. A try that fails must have had no effect.
func (s *Store) WithRoom(try func() error) error { return s.neighbours.Retry(try) }

// GiveBackSpare is for whatever has run out of memory on the GPU.
func (s *Store) GiveBackSpare() {
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	if !s.sweeper.stopped {
		s.logSpare(s.trimDevice())
	}
}

// Trim gives spare device and pinned memory back to the system.
func (s *Store) Trim() error {
	if err := s.Domain.Begin(); err != nil {
		return err
	}
	defer s.Domain.Active.Leave()
	s.releaseForsaken()
	s.sweeper.mu.Lock()
	err := s.trimDevice()
	s.sweeper.mu.Unlock()
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	return errors.Join(err, s.Unpin(s.pinned.drain()))
}

// trimDevice's caller holds sweeper.mu.
func (s *Store) trimDevice() error {
	s.freeSpares()
	s.reap()
	return s.trimPool()
}

func (s *Store) logSpare(err error) {
	if err != nil && s.Domain.Failure() == nil {
		s.Domain.Log.Warn("cannot release", "what", "spare memory", "error", err)
	}
}

// stopSweeping returns once no sweep is under way.
func (s *Store) stopSweeping() {
	s.neighbours.Remove(s)
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	s.sweeper.stopped = true
}

// sweep is one tick. It is not one of the domain's activities, so that an idle device still looks idle.
func (s *Store) sweep() {
	sw := &s.sweeper
	sw.mu.Lock()
	defer sw.mu.Unlock()
	if sw.stopped || s.Domain.Failure() != nil {
		return
	}
	sw.ticks++
	periodEnds := sw.ticks%ticksPerPeriod == 0
	s.sweepDevice(periodEnds)
	s.sweepPinned(periodEnds)
	if s.gpuIsIdle() {
		s.releaseForsaken()
	}
	if s.spares.any() || !s.pinned.isEmpty() || s.forsaken.Len() > 0 {
		sw.alarm.set()
	}
}

// gpuIsIdle reports whether a call that waits for running kernels would stall none of the process's ops.
func (s *Store) gpuIsIdle() bool {
	busyStreams, _ := s.Domain.Traffic.Load()
	return busyStreams == 0
}

func (s *Store) sweepDevice(periodEnds bool) {
	sp := &s.spares
	unusedBytes := sp.pooled.endTick()
	for class := range sp.all() {
		unusedBytes += class.count.endTick() * int64(class.blockSize)
	}
	if s.Domain.Info.FreeStalls && !s.gpuIsIdle() {
		return
	}
	switch {
	case unusedBytes >= leastWorthAsking && s.isNearlyFull():
		s.giveBackUnused(func(l *level) int64 { return l.unusedInTick })
	case periodEnds:
		s.giveBackUnused(func(l *level) int64 { return l.unusedInPeriod })
	}
	if periodEnds {
		sp.pooled.beginPeriod()
		for class := range sp.all() {
			class.count.beginPeriod()
		}
	}
}

func (s *Store) giveBackUnused(unused func(*level) int64) {
	sp := &s.spares
	unusedBytes := unused(&sp.pooled)
	for class := range sp.all() {
		unusedBytes += s.freeSparesOf(class, unused(&class.count))
	}
	// A pool can only be trimmed whole, which is not worth it while most of its spare is being reused.
	if sp.untrimmed.Load() && 2*unusedBytes >= sp.pooled.now.Load() {
		s.logSpare(s.trimPool())
	}
}

func (s *Store) isNearlyFull() (full bool) {
	// A provider that cannot tell counts as roomy.
	_ = s.Domain.Call(func() error {
		left, err := driver.Unreserved(s.Domain.Driver)
		full = err == nil && left < s.Domain.Info.MemoryBytes/nearlyFullPart
		return err
	})
	return full
}

// sweepPinned unpins only between ops, since unpinning waits for running kernels and holds up launches.
func (s *Store) sweepPinned(periodEnds bool) {
	if periodEnds {
		s.pinned.beginPeriod()
	}
	if !s.pinMu.TryLock() {
		return
	}
	defer s.pinMu.Unlock()
	for s.gpuIsIdle() && s.pinned.hasUnused() {
		// Once the stall has begun, no op slips in between the look and the call.
		s.Domain.Traffic.BeginStall()
		if s.gpuIsIdle() {
			s.unpinSpare(s.pinned.takeUnused())
		}
		s.Domain.Traffic.EndStall()
	}
}

// A level is an amount of spare memory, and how much of that has lain unused: the least that it has been.
type level struct {
	now, leastInTick             atomic.Int64
	unusedInTick, unusedInPeriod int64 // sweeper.mu
}

func (l *level) raise(n int64) { l.now.Add(n) }

// lower stops at zero.
func (l *level) lower(n int64) {
	left := l.now.Add(-n)
	if left < 0 {
		l.now.Add(-left)
		left = 0
	}
	for least := l.leastInTick.Load(); left < least && !l.leastInTick.CompareAndSwap(least, left); {
		least = l.leastInTick.Load()
	}
}

func (l *level) endTick() (unused int64) {
	l.unusedInTick = l.leastInTick.Swap(l.now.Load())
	l.unusedInPeriod = min(l.unusedInPeriod, l.unusedInTick)
	return l.unusedInTick
}

func (l *level) beginPeriod() { l.unusedInPeriod = l.now.Load() }
