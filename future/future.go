// Package future holds results that arrive later.
//
// A [Future] resolves exactly once, with a value or an error, for any number of
// waiters. Wait for it with [Future.Await], or select on [Future.Done] and then
// read [Future.Result]. A future that nobody looks at still finishes.
//
// [New] and [Go] make futures. [Map], [Then], [All] and [Any] derive one from
// others, and [Completed] ranges over several in the order they resolve. A
// derived future uses no goroutine while its inputs are pending. Chains may be of
// any length, and keep nothing of the futures in them that have resolved.
//
// # Cancellation
//
// Only [Future.Cancel] cancels. Cancelling a pending derived future cancels its
// inputs, also those that other futures share. Nothing else reaches the inputs:
// when one fails in All or wins in Any the others run on, and the context given
// to Await or Completed ends only that wait.
//
// A derived future that is cancelled, fails or picks another input drops values
// that its inputs have made. Buffers that an op or a flow made are then freed, and
// asking that input for them fails with [ErrInvalid]. To keep several inputs' buffers
// whatever becomes of the others, use Await or Completed, which derive nothing. If a
// value of your own needs freeing, mark it with [OnDrop].
//
// # Errors
//
// The functions given to Go, Map and Then each run on a goroutine of their own.
// If one panics or calls [runtime.Goexit], its future fails with [ErrPanic]; if
// that future was already cancelled, the error goes to [log/slog]'s default logger.
// A nil future, function or context gives [ErrInvalid].
package future

import (
	"context"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/promise"
)

var (
	// ErrPending is what [Future.Result] returns until the future resolves.
	ErrPending = promise.ErrPending
	// ErrPanic is wrapped by the error that stands for a panic or a
	// [runtime.Goexit] in the caller's code. That error's text has the stack.
	ErrPanic = promise.ErrPanic
	// ErrInvalid is wrapped by the error for an argument that cannot be used.
	ErrInvalid = promise.ErrInvalid
)

// A Future is a result that may not have arrived yet. It is safe for concurrent
// use and must not be copied. A nil *Future has failed with [ErrInvalid], and a
// zero Future is pending until it is cancelled.
type Future[T any] promise.Cell[T]

// New returns a pending future and the function that resolves it. resolve never
// blocks, and reports whether it set the result: it returns false after an
// earlier call, or after [Future.Cancel].
func New[T any]() (f *Future[T], resolve func(T, error) bool) {
	cell := new(promise.Cell[T])
	return (*Future[T])(cell), cell.Resolve
}

// Await waits for the result. If ctx ends first it returns ctx's error, and the
// future is unaffected. A result that has arrived is returned even if ctx has
// ended. If the context that an op was submitted with has ended too, Await returns the
// op's own result or error, and the op has let go of the caller's slices. So have the ops that
// a derived future waits for, but a function given to Go, Map or Then may still be running.
func (f *Future[T]) Await(ctx context.Context) (T, error) {
	if ctx == nil {
		var zero T
		return zero, invalid("Await", "nil context")
	}
	return f.handOver(f.cell().Await(ctx))
}

// Done returns a channel that is closed once the future has resolved.
//
// For a short op that is next to end on its lane, Done first spins, until one spin
// budget after the op was submitted at most. To poll without that, use Result.
func (f *Future[T]) Done() <-chan struct{} { return f.cell().DoneSoon() }

// Result returns the result, or [ErrPending]. It never blocks.
func (f *Future[T]) Result() (T, error) { return f.handOver(f.cell().Result()) }

// Cancel fails a pending future with an error that matches [context.Canceled],
// and tells the work behind it, without waiting for that work to end.
//
// When Cancel returns the future has resolved. A result that got there first
// stands, and then Cancel does nothing.
func (f *Future[T]) Cancel() { f.cell().Cancel(context.Canceled) }

func (f *Future[T]) cell() *promise.Cell[T] {
	if f == nil {
		f = failed[T](invalid("Future", "nil future"))
	}
	return (*promise.Cell[T])(f)
}

func failed[T any](err error) *Future[T] {
	cell := new(promise.Cell[T])
	cell.Fail(err)
	return (*Future[T])(cell)
}

func invalid(call, problem string) error {
	return fmt.Errorf("future.%s: %w: %s", call, ErrInvalid, problem)
}
