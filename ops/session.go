package ops

import (
	"cmp"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/session"
)

// A Session lets a function enqueue work through another library. Once that
// function has returned, using the Session fails with [devctx.ErrClosed].
type Session session.Session

// Raw makes an op that calls fn, and resolves with fn's value once the work that
// fn enqueued on the session's stream has ended. uses declares the memory that the
// work touches, to order it and keep it alive.
//
// On CUDA, fn runs during Submit with the device's context current, and holds its
// lane meanwhile, so it should only enqueue. On the cpu device fn is the work: it
// runs when the lane reaches it. An error or panic from fn fails the op and skips
// the steps after it. fn cannot submit to its own device or wait for it.
func Raw[T any](name string, fn func(*Session) (T, error), uses ...Memory) Op[T] {
	declared := make([]resource.Access, len(uses))
	for i, m := range uses {
		declared[i] = accessOf(m)
	}
	var run func(*session.Session) (T, error)
	if fn != nil {
		run = func(s *session.Session) (T, error) { return fn((*Session)(s)) }
	}
	return Op[T](session.Raw(cmp.Or(name, "raw"), declared, run))
}

func (s *Session) core() *session.Session { return (*session.Session)(s) }

// Device is the session's device; ask it for its Info and what it Supports.
func (s *Session) Device() *devctx.Device { return deviceOf(s.core().Store()) }

// Stream is the CUstream to enqueue on.
func (s *Session) Stream() (uintptr, error) {
	stream, err := s.core().Stream()
	return stream, wrap("stream", err)
}

// Pointer is the device address of m, after checking that m has at least size
// bytes and that the session declared or allocated it.
func (s *Session) Pointer(m Memory, size int) (uintptr, error) {
	pointer, err := s.core().Pointer(bufferOf(m), size)
	return pointer, wrap("pointer", err)
}

// Enqueue puts launches of the library's own kernels on the session's stream: one launch, or
// several composed by [Seq]. On the cpu device it runs them.
//
// The session must have allocated or declared their memory and signals, those of [Op.Using]
// too, and not with [In] if they write it. They cannot have [Op.After].
// Their modules stay loaded until the op's work, or its graph, has ended.
// If a kernel uses a variable of its module that may change, the session must have declared
// a [Global] of that module; any one orders the session with all.
func (s *Session) Enqueue(launches Step) error {
	return wrap("enqueue", s.core().Enqueue(nodeOf(launches)))
}

// Elements is the cpu device's [Session.Pointer]: the memory as a Go slice, valid
// until the session's function returns.
func Elements[T any](s *Session, m Readable[T]) ([]T, error) {
	elements, err := session.Slice[T](s.core(), bufferOf(m))
	return elements, wrap("elements", err)
}

// Scratch allocates n zeroed elements that are freed when the op's work has ended.
func Scratch[T any](s *Session, n int) (*Buffer[T], error) {
	b, err := s.core().Alloc(n, resource.ElementOf[T](), false)
	return (*Buffer[T])(b), wrap("scratch", err)
}

// Output allocates n zeroed elements for the session to return in its value. They
// are freed if that value reaches nobody: on an error, a cancel, or inside a [Seq].
func Output[T any](s *Session, n int) (*Buffer[T], error) {
	b, err := s.core().Alloc(n, resource.ElementOf[T](), true)
	return (*Buffer[T])(b), wrap("output", err)
}

// Cached returns the R kept for the session's stream, such as a cuBLAS handle,
// calling create if there is none yet. R is the key, so it must be a type of your own, or a
// pointer to one. A type that any library might use, such as uintptr, fails with [devctx.ErrInvalid].
//
// destroy, if not nil, runs with the device current when the device closes, or an
// adopted stream does. In a capture the graph has a cache of its own, which ends with the graph.
func Cached[R any](s *Session, create func() (R, error), destroy func(R)) (R, error) {
	return session.Cached(s.core(), create, destroy)
}
