package engine

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// sessionCommands is a guess at what a session enqueues.
const sessionCommands = 8

// A Session is one run of a user's function with a stream of the device.
type Session struct {
	dev      *Device
	queue    driver.Queue
	cache    *cache
	at       point // zero in a capture
	onHost   bool  // the function runs in stream order, on Go memory
	inGraph  bool
	declared []Access

	mu       sync.Mutex
	running  bool        // mu
	released bool        // mu
	scratch  []*Buffer   // mu
	outputs  []*Buffer   // mu
	held     []*Resource // mu; what the work uses, whatever becomes of the handles
	result   any         // mu
	err      error       // mu
}

// Raw makes an op that runs fn in a session.
func Raw[T any](name string, declared []Access, fn func(*Session) (T, error)) Op[T] {
	if fn == nil {
		return Refused[T](name, errNoFunction)
	}
	uses := make([]use, len(declared))
	for i, a := range declared {
		if err := a.buffer.exists(); err != nil {
			return Refused[T](name, fmt.Errorf("buffer %d: %w", i, err))
		}
		uses[i] = a.buffer.use(!a.readOnly)
	}
	untyped := func(s *Session) (any, error) { return fn(s) }
	return yielding[T](step{
		name: name, uses: uses, commands: sessionCommands, solo: true,
		needs: driver.Sessions, needsFor: "raw sessions",
		start: func(_ context.Context, d *Device, _ bool) (output, error) {
			return &Session{dev: d, declared: declared}, nil
		},
		enqueue: func(x *Exec, out output) error { return out.(*Session).enqueue(x, untyped) },
	})
}

func (s *Session) enqueue(x *Exec, fn func(*Session) (any, error)) error {
	s.queue, s.cache, s.inGraph = x.queue, x.cache, x.inGraph
	if x.lane != nil {
		s.at = point{x.lane, x.rec.entry.Seq}
	}
	if host, ok := x.queue.(driver.HostRunner); ok {
		s.onHost = true
		return host.RunHost(func() bool {
			// On its own goroutine, so that a Goexit cannot take the lane's with it.
			ended := make(chan error, 1)
			go func() {
				err := promise.ErrPanic
				defer func() { ended <- err }()
				err = s.run(fn)
			}()
			return <-ended == nil
		})
	}
	if x.lane != nil {
		x.rec.stall(+1)
		defer x.rec.stall(-1)
	}
	// The function may leave another context current; this puts the device's back.
	defer func() { _, _ = s.dev.drv.Enter() }()
	if err := s.run(fn); err != nil {
		return sessionError{err}
	}
	return nil
}

// A sessionError keeps a user's error from being taken for the provider's.
type sessionError struct{ error }

func (e sessionError) Unwrap() error { return e.error }

func (s *Session) run(fn func(*Session) (any, error)) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer s.dev.sessions.add()()
	s.mu.Lock()
	s.running = true
	s.mu.Unlock()

	var result any
	returned := false
	defer func() {
		if !returned {
			err = promise.Panicked(recover())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running, s.result, s.err = false, result, err
	}()
	result, err = fn(s)
	returned = true
	return err
}

func (s *Session) value() (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.result, s.err
}

func (s *Session) release(delivered bool) {
	s.mu.Lock()
	owned, held := s.scratch, s.held
	if !delivered {
		owned = append(owned, s.outputs...)
	}
	s.released, s.scratch, s.outputs, s.held, s.result = true, nil, nil, nil, nil
	s.mu.Unlock()
	for _, b := range owned {
		b.Free()
	}
	for _, res := range held {
		res.release()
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

// Device is the device that the session runs on.
func (s *Session) Device() *Device {
	if s == nil {
		return nil
	}
	return s.dev
}

// Stream is the native stream to enqueue work on.
func (s *Session) Stream() (uintptr, error) {
	if err := s.Check(); err != nil {
		return 0, err
	}
	if err := s.dev.Require(driver.RawStream, "native stream"); err != nil {
		return 0, err
	}
	return s.queue.Handle(), nil
}

// span finds a buffer that the session declared or allocated. A handle freed
// since submission still counts, as the op holds the memory.
func (s *Session) span(b *Buffer) (driver.Span, error) {
	if err := firstError(s.Check(), b.exists()); err != nil {
		return driver.Span{}, err
	}
	covers := func(a Access) bool {
		outer := a.buffer.span
		return a.buffer.ID() == b.ID() && outer.Mem == b.span.Mem &&
			outer.Off <= b.span.Off && b.span.Off+b.span.Len <= outer.Off+outer.Len
	}
	res := b.handle.ref.res
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case slices.ContainsFunc(s.declared, covers), slices.Contains(s.held, res):
		return b.span, nil
	case res.dev != s.dev:
		return driver.Span{}, res.foreignTo(s.dev)
	}
	return driver.Span{}, fmt.Errorf("%w: the session did not declare %s %d", driver.ErrInvalid, res.kind, res.id)
}

// Pointer is the device address of a buffer that has at least size bytes.
func (s *Session) Pointer(b *Buffer, size int) (uintptr, error) {
	span, err := s.span(b)
	if err != nil {
		return 0, err
	}
	if size < 0 || size > span.Len {
		return 0, fmt.Errorf("%w: %d bytes asked of a buffer of %d", driver.ErrInvalid, size, span.Len)
	}
	if err := s.dev.Require(driver.RawStream, "device pointers"); err != nil {
		return 0, err
	}
	return span.Addr(), nil
}

// SessionSlice is a buffer's elements, on a device whose memory is Go memory.
func SessionSlice[T any](s *Session, b *Buffer) ([]T, error) {
	span, err := s.span(b)
	if err != nil {
		return nil, err
	}
	if err := s.dev.Require(driver.GoKernels, "Go slices of its memory"); err != nil {
		return nil, err
	}
	return sliceOf[T](span.Bytes()), nil
}

// Alloc makes a zeroed buffer that is freed when the op ends, unless it is an
// output and the op's result is delivered.
func (s *Session) Alloc(n int, elem Element, isOutput bool) (*Buffer, error) {
	if err := s.Check(); err != nil {
		return nil, err
	}
	if s.inGraph {
		return nil, fmt.Errorf("allocation %w; allocate beforehand and declare the buffer", driver.ErrNotCapturable)
	}
	b, err := s.dev.alloc(n, elem, false)
	if err != nil {
		return nil, err
	}
	res := b.handle.ref.res
	// The handle may reach other goroutines before this op has ended.
	s.dev.orderMu.Lock()
	res.order.noteWrite(s.at)
	s.dev.orderMu.Unlock()
	res.order.hintWrite(s.at)

	if err := s.own(b, isOutput); err != nil {
		b.Free()
		return nil, err
	}
	switch {
	case b.span.Len == 0:
	case s.onHost:
		clear(b.span.Bytes())
	default:
		if err := s.dev.call(func() error { return s.queue.Fill(b.span, zeroByte) }); err != nil {
			b.Free()
			return nil, err
		}
	}
	return b, nil
}

func (s *Session) own(b *Buffer, isOutput bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released {
		return errSessionOver
	}
	b.handle.ref.res.refs.Add(1)
	s.held = append(s.held, b.handle.ref.res)
	if isOutput {
		s.outputs = append(s.outputs, b)
	} else {
		s.scratch = append(s.scratch, b)
	}
	return nil
}
