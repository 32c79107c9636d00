package driver

import (
	"sync"
	"sync/atomic"
)

// Traffic is what the devices on one GPU must know of one another, to tell whether
// issuing could block. A nil Traffic stands for a provider that never blocks.
type Traffic struct {
	stalls  atomic.Int32
	hurried sync.RWMutex // read-held by each thread that must not block
	_       [64]byte

	// load is the streams that have commands in flight, shifted left by 32, plus those commands.
	load atomic.Int64
}

// A Contended is a Device whose calls can block one another.
type Contended interface{ Traffic() *Traffic }

// BeginStall comes before a call that may wait for running kernels, or take long, and
// holds up other threads' calls meanwhile. It waits until no thread is between BeginNonBlocking
// and EndNonBlocking, which takes microseconds.
func (t *Traffic) BeginStall() {
	if t != nil {
		t.stalls.Add(1)
		t.hurried.Lock()
		t.hurried.Unlock() //nolint:staticcheck // taking the lock is the wait
	}
}

// EndStall follows the call.
func (t *Traffic) EndStall() {
	if t != nil {
		t.stalls.Add(-1)
	}
}

// Stalled reports whether a call that holds up others is under way.
func (t *Traffic) Stalled() bool { return t != nil && t.stalls.Load() > 0 }

// BeginNonBlocking keeps stalls from beginning until EndNonBlocking. It fails if one is under way.
func (t *Traffic) BeginNonBlocking() bool {
	if t == nil {
		return true
	}
	if !t.hurried.TryRLock() {
		return false
	}
	if t.Stalled() {
		t.hurried.RUnlock()
		return false
	}
	return true
}

// EndNonBlocking undoes BeginNonBlocking.
func (t *Traffic) EndNonBlocking() {
	if t != nil {
		t.hurried.RUnlock()
	}
}

// Count notes that the commands in flight on one stream have changed. A count is briefly
// below zero if commands end before they have been charged.
func (t *Traffic) Count(before, after int) {
	if t != nil && before != after {
		before, after = max(before, 0), max(after, 0)
		t.load.Add(int64(min(after, 1)-min(before, 1))<<32 + int64(after-before))
	}
}

// Load is how many streams have commands in flight, and how many those are.
func (t *Traffic) Load() (streams, commands int) {
	if t == nil {
		return 0, 0
	}
	load := t.load.Load()
	return int(load >> 32), int(uint32(load))
}
