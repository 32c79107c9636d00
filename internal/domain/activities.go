package domain

import (
	"sync"
	"sync/atomic"
)

// Activities counts activities, and lets others wait for a moment with none.
type Activities struct {
	count   atomic.Int64
	watched atomic.Bool

	mu   sync.Mutex
	idle chan struct{} // mu
}

// Enter counts an activity.
func (a *Activities) Enter() { a.count.Add(1) }

// Leave ends one.
func (a *Activities) Leave() {
	if a.count.Add(-1) == 0 && a.watched.Load() {
		a.announce()
	}
}

// Count is the activities under way.
func (a *Activities) Count() int { return int(a.count.Load()) }

// announce looks again, so a Leave that was slow to get here wakes nobody early.
func (a *Activities) announce() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.idle != nil && a.count.Load() == 0 {
		close(a.idle)
		a.idle = nil
		a.watched.Store(false)
	}
}

// WhenIdle returns a channel that closes when the count is next seen at zero.
func (a *Activities) WhenIdle() <-chan struct{} {
	a.mu.Lock()
	if a.idle == nil {
		a.idle = make(chan struct{})
		a.watched.Store(true)
	}
	idle := a.idle
	a.mu.Unlock()
	a.announce()
	return idle
}
