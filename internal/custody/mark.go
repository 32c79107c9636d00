// Package custody releases a future's value, such as a buffer, if nobody will receive it.
package custody

import (
	"slices"
	"sync"
)

// A Mark decides whether a value is received or released. Each future that may still deliver the
// value holds the mark. A nil Mark stands for a value that needs no release.
type Mark struct {
	builtIn bool

	mu       sync.Mutex
	holders  int    // mu
	release  func() // mu; nil once the value is received or released
	released bool   // mu
}

// NewMark marks a value with a user's release function, which must not block. The caller holds the mark.
func NewMark(release func()) *Mark { return &Mark{holders: 1, release: release} }

// OfParts marks a value that is made of others, and takes over the holds on their marks.
func OfParts(parts []*Mark) *Mark {
	if len(parts) == 0 {
		return nil
	}
	return &Mark{builtIn: !slices.ContainsFunc(parts, (*Mark).IsUsers), holders: 1, release: func() {
		for _, part := range parts {
			part.Drop()
		}
	}}
}

// IsUsers reports whether a user's function releases the value, or any part of it.
func (m *Mark) IsUsers() bool { return m != nil && !m.builtIn }

// Hold adds a holder, and reports whether the value is still there.
func (m *Mark) Hold() bool {
	if m == nil {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.holders++
	return !m.released
}

// Drop removes a holder. The last one releases a value that nobody has received.
func (m *Mark) Drop() {
	if m == nil {
		return
	}
	m.mu.Lock()
	var release func()
	if m.holders--; m.holders == 0 && m.release != nil {
		release, m.release, m.released = m.release, nil, true
	}
	m.mu.Unlock()
	if release != nil {
		release()
	}
}

// Receive makes the value the user's, and reports whether it is still there.
func (m *Mark) Receive() bool {
	if m == nil {
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.release = nil
	return !m.released
}
