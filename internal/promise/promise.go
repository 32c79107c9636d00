// Package promise is the resolve-once cell behind future.Future.
package promise

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// ErrPending is the result of a cell that has not resolved.
var ErrPending = errors.New("future not resolved yet")

// A Source is the work behind a cell.
type Source interface {
	// Cancel returns once the cell has resolved, with cause unless a result won.
	Cancel(cause error)
	// Spin may briefly drive the work forward before its caller blocks.
	Spin(ctx context.Context)
}

// A Sprinter is a Source that can tell when its work is about to end.
type Sprinter interface {
	// Sprint is Spin for a caller that may not be about to block. It returns at
	// once unless the work should end within moments.
	Sprint()
}

// A Follower is a Source whose work is cancelled by a context of its own.
type Follower interface {
	// Settle returns at once unless that context has ended. If it has, Settle waits until the
	// cell has resolved, and so until the work has let go of the caller's memory.
	Settle()
}

// A Forwarder is a Source whose cell may come to stand for another; see [Cell.Forward].
type Forwarder[T any] interface {
	// Target returns the cell that will hold the result.
	Target() *Cell[T]
}

// A Cell resolves once, for any number of waiters. The zero value is pending.
type Cell[T any] struct {
	source    Source
	resolved  atomic.Bool // publishes value and err
	forwarded atomic.Bool // set under mu; the cell itself then never resolves
	mu        sync.Mutex
	done      chan struct{} // mu; made on demand
	hooks     *hook         // mu
	value     T
	err       error
}

type hook struct {
	fn         func()
	prev, next *hook
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// SetSource names the work behind the cell, before the cell is shared. Without
// a source, Cancel just resolves.
func (c *Cell[T]) SetSource(s Source) { c.source = s }

// Source returns what SetSource named, or nil, also after the cell has resolved.
func (c *Cell[T]) Source() Source { return c.source }

// Forward makes c stand for the target of its source, a [Forwarder], which redirect
// must set. The target needs no pointer back, so c can be collected while pending.
// Forward does nothing and returns false if c has resolved or may have a waiter.
func (c *Cell[T]) Forward(redirect func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resolved.Load() || c.done != nil || c.hooks != nil {
		return false
	}
	redirect()
	c.forwarded.Store(true)
	return true
}

func (c *Cell[T]) target() *Cell[T] { return c.source.(Forwarder[T]).Target() }

// Resolve sets the result and reports whether it was the first to.
func (c *Cell[T]) Resolve(value T, err error) bool {
	c.mu.Lock()
	if c.resolved.Load() {
		c.mu.Unlock()
		return false
	}
	c.value, c.err = value, err
	c.resolved.Store(true)
	done, hooks := c.done, c.hooks
	c.hooks = nil
	c.mu.Unlock()

	if done != nil {
		close(done)
	}
	for h := hooks; h != nil; {
		fn, next := h.fn, h.next
		*h = hook{} // or whoever holds its stop function would keep every other hook
		fn()
		h = next
	}
	return true
}

// Fail resolves the cell with err and the zero value.
func (c *Cell[T]) Fail(err error) bool {
	var zero T
	return c.Resolve(zero, err)
}

// Done returns a channel that is closed once the cell has resolved.
func (c *Cell[T]) Done() <-chan struct{} {
	if c.resolved.Load() {
		return closed
	}
	c.mu.Lock()
	if c.forwarded.Load() {
		c.mu.Unlock()
		return c.target().Done()
	}
	defer c.mu.Unlock()
	if c.resolved.Load() {
		return closed
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	return c.done
}

// DoneSoon is Done for a caller that will probably wait on the channel. Work that
// is about to end is spun for, which is quicker than parking and being woken.
func (c *Cell[T]) DoneSoon() <-chan struct{} {
	if !c.resolved.Load() {
		if s, ok := c.source.(Sprinter); ok {
			s.Sprint()
		}
	}
	return c.Done()
}

// Resolved reports whether the result is in.
func (c *Cell[T]) Resolved() bool {
	return c.resolved.Load() || c.forwarded.Load() && c.target().Resolved()
}

// Result returns the result, or ErrPending.
func (c *Cell[T]) Result() (T, error) {
	switch {
	case c.resolved.Load():
		return c.value, c.err
	case c.forwarded.Load():
		return c.target().Result()
	}
	var zero T
	return zero, ErrPending
}

// Await waits for the result or for ctx. A result that is in beats a ctx that
// has ended.
func (c *Cell[T]) Await(ctx context.Context) (T, error) {
	if !c.resolved.Load() && c.source != nil {
		c.source.Spin(ctx)
	}
	if !c.resolved.Load() {
		select {
		case <-c.Done():
		case <-ctx.Done():
			// This also waits until the end of ctx has reached the contexts derived from it.
			err := ContextError(ctx)
			if work, ok := c.source.(Follower); ok {
				work.Settle()
			}
			if !c.Resolved() {
				var zero T
				return zero, err
			}
		}
	}
	return c.Result()
}

// Cancel resolves a pending cell with cause.
func (c *Cell[T]) Cancel(cause error) {
	switch {
	case c.resolved.Load():
	case c.source != nil:
		c.source.Cancel(cause)
	default:
		c.Fail(cause)
	}
}

// OnResolve calls fn once the cell has resolved, at once if it already has. fn
// may run on the reactor, so it must be brief and never block or run user code.
// stop forgets fn unless the cell has resolved.
func (c *Cell[T]) OnResolve(fn func()) (stop func()) {
	c.mu.Lock()
	if c.resolved.Load() {
		c.mu.Unlock()
		fn()
		return func() {}
	}
	if c.forwarded.Load() {
		c.mu.Unlock()
		return c.target().OnResolve(fn)
	}
	h := &hook{fn: fn, next: c.hooks}
	if h.next != nil {
		h.next.prev = h
	}
	c.hooks = h
	c.mu.Unlock()
	return func() { c.unhook(h) }
}

func (c *Cell[T]) unhook(h *hook) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resolved.Load() || h.fn == nil {
		return
	}
	if h.prev != nil {
		h.prev.next = h.next
	} else {
		c.hooks = h.next
	}
	if h.next != nil {
		h.next.prev = h.prev
	}
	*h = hook{}
}
