package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/thread"
)

// A gate counts activities, and lets others wait for a moment with none.
type gate struct {
	count   atomic.Int64
	watched atomic.Bool

	mu   sync.Mutex
	idle chan struct{} // mu
}

func (g *gate) enter() { g.count.Add(1) }

func (g *gate) leave() {
	if g.count.Add(-1) == 0 && g.watched.Load() {
		g.announce()
	}
}

// announce looks again, so a leave that was slow to get here wakes nobody early.
func (g *gate) announce() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.idle != nil && g.count.Load() == 0 {
		close(g.idle)
		g.idle = nil
		g.watched.Store(false)
	}
}

// whenIdle returns a channel that closes when the count is next seen at zero.
func (g *gate) whenIdle() <-chan struct{} {
	g.mu.Lock()
	if g.idle == nil {
		g.idle = make(chan struct{})
		g.watched.Store(true)
	}
	idle := g.idle
	g.mu.Unlock()
	g.announce()
	return idle
}

// A threadSet holds the locked threads that are inside a session's function, so
// that a call which would wait for that very session fails instead.
type threadSet struct {
	size atomic.Int32
	mu   sync.Mutex
	ids  []uint64 // mu
}

func (s *threadSet) add() (remove func()) {
	id := thread.ID()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids = append(s.ids, id)
	s.size.Add(1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.Index(s.ids, id)
		s.ids = slices.Delete(s.ids, i, i+1)
		s.size.Add(-1)
	}
}

func (s *threadSet) hasCaller() bool {
	if s.size.Load() == 0 {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.ids, thread.ID())
}

var (
	errInSession = fmt.Errorf("%w: a session's function cannot submit to or wait for its own device", driver.ErrInvalid)
	errNoContext = fmt.Errorf("%w: nil context", driver.ErrInvalid)
)

// mayWait checks the arguments of a call that waits for the device.
func (d *Device) mayWait(ctx context.Context) error {
	switch {
	case ctx == nil:
		return errNoContext
	case d.sessions.hasCaller():
		return errInSession
	}
	return nil
}

// block runs a wait that ends with ctx, or when the device stops.
func (d *Device) block(ctx context.Context, wait func(context.Context) error) error {
	either, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.stop, cancel)()
	switch {
	case wait(either) == nil:
		return nil
	case ctx.Err() != nil:
		return promise.ContextError(ctx)
	default:
		return d.Err()
	}
}

// WaitIdle waits for a moment when no work is in flight, cancelled work
// included, and everything released has been freed.
func (d *Device) WaitIdle(ctx context.Context) error {
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	select {
	case <-d.active.whenIdle():
		return d.failed()
	case <-ctx.Done():
		return promise.ContextError(ctx)
	}
}
