// Package spoil keeps an error that nobody has seen from turning into a wrong result.
//
// People drop the futures of ops that they expect to work. So an op that fails spoils the memory
// that it was to write, and an op that would read spoiled memory fails with the same cause. Once
// anyone has received that cause, in any op's error, all that it spoiled is clean again: the user
// knows, and one bad request must not fail a service for ever.
package spoil

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// A Cause is an error that knows whether anyone has received it.
type Cause struct {
	err error
	// op names the op that failed, or is empty for a failure of the whole device.
	op       string
	received atomic.Bool
	unseen   *atomic.Int32
}

// NewCause wraps err. Unless unseen is nil, it counts the cause until that has been received.
func NewCause(op string, err error, unseen *atomic.Int32) *Cause {
	if unseen != nil {
		unseen.Add(1)
	}
	return &Cause{err: err, op: op, unseen: unseen}
}

func (c *Cause) Error() string { return c.err.Error() }
func (c *Cause) Unwrap() error { return c.err }

// Culprit names the op that failed, for an error's text.
func (c *Cause) Culprit() string {
	if c.op == "" {
		return "an op"
	}
	return "op " + c.op
}

// Received reports whether an error that wraps c has reached the user.
func (c *Cause) Received() bool { return c.received.Load() }

// errReceipt matches no error. Receive looks for it so that errors.Is visits each Cause in a tree of errors.
var errReceipt = errors.New("receipt")

// Is serves Receive.
func (c *Cause) Is(target error) bool {
	if target == errReceipt && !c.received.Swap(true) && c.unseen != nil {
		c.unseen.Add(-1)
	}
	return false
}

// Receive returns err, which the caller is about to give to the user.
func Receive(err error) error {
	if err != nil {
		_ = errors.Is(err, errReceipt)
	}
	return err
}

// A Moment orders refusals and submissions, so that an op is not affected by the refusal of one
// that was submitted after it. The zero Moment is before all others.
type Moment uint64

var clock atomic.Uint64

// Now is the Moment of a submission.
func Now() Moment { return Moment(clock.Load()) }

// Next is the Moment of a refusal.
func Next() Moment { return Moment(clock.Add(1)) }

// Marks are the spoiled bytes of one allocation. The zero value has none.
type Marks struct {
	some atomic.Bool // written under mu
	mu   sync.Mutex
	list []mark // mu
}

type mark struct {
	lo, hi int
	cause  *Cause
	since  Moment
}

// Any reports whether there may be spoiled bytes. It takes no lock.
func (m *Marks) Any() bool { return m.some.Load() }

// Spoil marks the bytes from lo up to hi, for the ops submitted since a moment.
func (m *Marks) Spoil(lo, hi int, cause *Cause, since Moment) {
	m.edit(func() {
		// Of the marks that the new one covers, the oldest still matters to ops submitted before since.
		keptOne := false
		m.list = slices.DeleteFunc(m.list, func(old mark) bool {
			if old.lo < lo || hi < old.hi {
				return false
			}
			keep := old.since < since && !keptOne
			keptOne = keptOne || keep
			return !keep
		})
		m.list = append(m.list, mark{lo, hi, cause, since})
	})
}

// Find returns what has spoiled any of the bytes, for an op submitted at a moment, or nil.
func (m *Marks) Find(lo, hi int, at Moment) (cause *Cause) {
	m.edit(func() {
		if i := slices.IndexFunc(m.list, func(k mark) bool { return k.affects(lo, hi, at) }); i >= 0 {
			cause = m.list[i].cause
		}
	})
	return cause
}

// Clear unmarks bytes that an op submitted at a moment overwrites.
func (m *Marks) Clear(lo, hi int, at Moment) {
	m.edit(func() {
		for i, k := range m.list {
			if k.affects(lo, hi, at) {
				m.list[i].hi = lo
				m.list = append(m.list, mark{hi, k.hi, k.cause, k.since})
			}
		}
		m.list = slices.DeleteFunc(m.list, func(k mark) bool { return k.lo >= k.hi })
	})
}

// Reset is for memory that passes to a new buffer.
func (m *Marks) Reset() {
	if m.Any() {
		m.edit(func() { m.list = nil })
	}
}

func (k mark) affects(lo, hi int, at Moment) bool {
	return k.since <= at && max(k.lo, lo) < min(k.hi, hi)
}

// edit calls fn under the lock, with the marks of received causes gone.
func (m *Marks) edit(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.list = slices.DeleteFunc(m.list, func(k mark) bool { return k.cause.Received() })
	fn()
	m.some.Store(len(m.list) > 0)
}
