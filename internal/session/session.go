// Package session lets a user's function enqueue work through another library, as a step of an op.
package session

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// sessionCommands is a guess at what a session enqueues.
const sessionCommands = 8

// A Session is one run of a user's function with a stream of the device.
type Session struct {
	store    *resource.Store
	queue    driver.Queue
	cache    *resource.Cache
	at       order.Point // zero in a capture
	onHost   bool        // the function runs in stream order, on Go memory
	inGraph  bool
	declared []resource.Access
	// began is when the kernels that the function launches must have been open. The function
	// may run well after its op was submitted or, in a graph, again at each replay.
	began resource.Moment
	// launching is held across Enqueue, which the function's end waits for. It comes before mu.
	launching sync.Mutex

	mu       sync.Mutex
	running  bool                 // mu
	released bool                 // mu
	scratch  []*resource.Buffer   // mu
	outputs  []*resource.Buffer   // mu
	held     []*resource.Resource // mu; what the work uses, whatever becomes of the handles
	kept     []*resource.Resource // mu; modules and workspaces. A capture releases no session, so its graph does
	// writable says, of a session's many buffers, which it may write. It is made on demand.
	writable map[*resource.Buffer]bool // mu
	result   any                       // mu
	err      error                     // mu
}

// Raw makes an op that runs fn in a session.
func Raw[T any](name string, declared []resource.Access, fn func(*Session) (T, error)) plan.Op[T] {
	if fn == nil {
		return plan.Refused[T](name, domain.ErrNoFunction, declared...)
	}
	uses, bytes := make([]resource.Use, len(declared)), 0
	for i, a := range declared {
		if err := a.Buffer().Exists(); err != nil {
			return plan.Refused[T](name, fmt.Errorf("buffer %d: %w", i, err), declared...)
		}
		uses[i] = a.Buffer().Use(!a.ReadOnly())
		bytes += a.Buffer().Span().Len
	}
	untyped := func(s *Session) (any, error) { return fn(s) }
	built := resource.Now()
	return plan.New[T](plan.Custom{
		Name: name, Uses: uses, Memory: declared, Commands: sessionCommands, Kind: plan.KindOfName(name, bytes), UserCode: true,
		Needs: driver.Sessions, NeedsFor: "raw sessions",
		Start: func(_ context.Context, store *resource.Store, _ driver.Blocking) (plan.Output, error) {
			return &Session{store: store, declared: declared, began: resource.Now()}, nil
		},
		Enqueue: func(c *plan.Cursor, out plan.Output) error {
			s := out.(*Session)
			if c.InGraph {
				s.began = built
			}
			return s.enqueue(c, untyped)
		},
	})
}

func (s *Session) enqueue(c *plan.Cursor, fn func(*Session) (any, error)) error {
	s.queue, s.cache, s.inGraph, s.at = c.Queue, c.Cache, c.InGraph, c.At
	if host, ok := c.Queue.(driver.HostRunner); ok {
		s.onHost = true
		failed := c.Failed
		return host.RunHost(func() bool {
			// On its own goroutine, so that a Goexit cannot take the lane's with it.
			ended := make(chan error, 1)
			go func() {
				err := promise.ErrPanic
				defer func() { ended <- err }()
				err = s.run(fn)
			}()
			err := <-ended
			if err != nil {
				failed(err)
			}
			return err == nil
		})
	}
	// The function may leave another context current; this puts the device's back.
	defer func() { _, _ = s.store.Domain.Driver.Enter() }()
	if err := s.run(fn); err != nil {
		return domain.UserError{Err: err}
	}
	return nil
}

func (s *Session) run(fn func(*Session) (any, error)) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer s.store.Domain.EnterSession()()
	s.mu.Lock()
	s.running = true
	s.mu.Unlock()

	var result any
	returned := false
	defer func() {
		if !returned {
			err = promise.Panicked(recover())
		}
		s.launching.Lock()
		defer s.launching.Unlock()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running, s.result, s.err = false, result, err
	}()
	result, err = fn(s)
	returned = true
	return err
}

// Value is what the function returned.
func (s *Session) Value(context.Context) (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result, s.err
}

// Made is the buffers that the function allocated for its result.
func (s *Session) Made() []*resource.Buffer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outputs
}

// Release frees what the session allocated, except outputs that were delivered.
func (s *Session) Release(delivered bool) {
	s.mu.Lock()
	owned, held := s.scratch, s.held
	held, s.kept = append(held, s.kept...), nil
	if !delivered {
		owned = append(owned, s.outputs...)
	}
	s.writable = nil
	s.released, s.scratch, s.outputs, s.held, s.result = true, nil, nil, nil, nil
	s.mu.Unlock()
	for _, b := range owned {
		b.Free()
	}
	for _, res := range held {
		res.Release()
	}
}

var errSessionOver = fmt.Errorf("session %w: it is valid only inside its function", driver.ErrClosed)

// Check refuses a session kept past its function.
func (s *Session) Check() error {
	if s == nil {
		return errSessionOver
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.running || s.released {
		return errSessionOver
	}
	return nil
}

// Store is that of the device that the session runs on.
func (s *Session) Store() *resource.Store {
	if s == nil {
		return nil
	}
	return s.store
}

// InGraph reports whether the session's work is being captured.
func (s *Session) InGraph() bool { return s.inGraph }

// Stream is the native stream to enqueue work on.
func (s *Session) Stream() (uintptr, error) {
	if err := s.Check(); err != nil {
		return 0, err
	}
	if err := s.store.Domain.Require(driver.RawStream, "native stream"); err != nil {
		return 0, err
	}
	return s.queue.Handle(), nil
}

// Cached returns the R that is kept for the session's stream, made on first use.
func Cached[R any](s *Session, create func() (R, error), destroy func(R)) (value R, err error) {
	if err := s.Check(); err != nil {
		return value, err
	}
	return resource.Cached(s.store.Domain, s.cache, create, destroy)
}
