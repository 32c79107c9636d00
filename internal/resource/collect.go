package resource

// This file reclaims what users drop without freeing. The garbage collector knows nothing of how
// full a device is, so an allocation that finds no room runs the collector before it gives up.

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"
)

// An anchor is how the garbage collector frees a handle that was never dropped. Only the
// handle refers to it, so they become garbage together. Adding and stopping a cleanup take
// a lock of the whole process, so an anchor keeps its cleanup and serves handle after handle.
type anchor struct{ owed *atomic.Pointer[Resource] }

var anchors = sync.Pool{New: func() any {
	a := &anchor{owed: new(atomic.Pointer[Resource])}
	runtime.AddCleanup(a, collectHandle, a.owed)
	return a
}}

func collectHandle(owed *atomic.Pointer[Resource]) {
	res := owed.Load()
	if res == nil {
		return
	}
	s := res.store
	if res.kind == LoadedModule {
		// Unloading stalls the GPU, so it waits for a moment when that costs nothing more.
		s.forsaken.Put(res)
		s.sweeper.alarm.set()
	} else {
		res.Release()
	}
	s.CountCollected()
}

// CountCollected notes that the garbage collector had to free a handle.
func (s *Store) CountCollected() {
	if s.Domain.Err() == nil {
		s.collected.Add(1)
	}
}

// releaseForsaken drops the references of the module handles that were collected.
func (s *Store) releaseForsaken() {
	for _, res := range s.forsaken.Drain(nil) {
		res.Release()
	}
}

const (
	// A service that is simply full must not spend its time collecting. So a collection that frees
	// nothing is charged this many times its duration, and none starts with more than mostOwed to pay off.
	fruitlessCost = 50
	mostOwed      = 5 * time.Second
	// cleanupPatience bounds the wait for the runtime's queue of cleanups, which users' may hold up.
	cleanupPatience = 100 * time.Millisecond
)

// A collector runs the garbage collector for one store.
type collector struct {
	mu     sync.Mutex // held across a collection, so that those who fail meanwhile share it
	paidAt time.Time  // mu
}

// collectDropped reports whether any handle has been collected since the count was at before.
func (s *Store) collectDropped(before uint64) bool {
	if !s.collect {
		return false
	}
	c := &s.collector
	c.mu.Lock()
	defer c.mu.Unlock()
	start := time.Now()
	if s.collected.Load() == before && c.paidAt.Sub(start) < mostOwed {
		runtime.GC()
		awaitCleanups()
		if c.paidAt.Before(start) {
			c.paidAt = start
		}
		if s.collected.Load() == before {
			c.paidAt = c.paidAt.Add(fruitlessCost * time.Since(start))
		}
	}
	return s.collected.Load() != before
}

func awaitCleanups() {
	counts := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	for start := time.Now(); time.Since(start) < cleanupPatience; time.Sleep(50 * time.Microsecond) {
		metrics.Read(counts)
		if counts[1].Value.Uint64() >= counts[0].Value.Uint64() {
			return
		}
	}
}
