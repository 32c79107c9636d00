package future

import (
	"log/slog"

	"github.com/gpuasync/gpuasync/internal/custody"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// OnDrop returns a future to use in place of f, whose value is given to release if
// this package drops it. It is for values of your own: ops and flows release the buffers that
// they make, unless a release given here takes that over. A value is dropped when
//
//   - it is an input of an [All] that fails or is cancelled, or of an [Any] that
//     another input wins or that is cancelled;
//   - it is the input of a [Map] or [Then] that is cancelled before its function runs;
//   - f is from [Go], Map or Then, and its value comes after a Cancel.
//
// Mark the future that makes the value: the inputs of All and Any, not their result.
// The mark travels with the value through those and Then, so a slice from All that
// is dropped later releases its elements. A value keeps the first mark that it gets.
//
// release runs at most once, on a goroutine of its own, when every future derived
// from the marked one has dropped the value. It never runs for a failure, or for a
// value that Await or Result has returned or a Map or Then function has been given.
// Those fail with [ErrInvalid] if they ask for a released value. A value that nothing
// drops is the caller's, also if it arrived before a Cancel of the marked future.
//
// If release panics or calls [runtime.Goexit], that goes to [slog]'s default logger.
func OnDrop[T any](f *Future[T], release func(T)) *Future[T] {
	switch {
	case f == nil:
		return failed[T](invalid("OnDrop", "nil future"))
	case release == nil:
		return failed[T](invalid("OnDrop", "nil function"))
	}
	d := derive[T]()
	d.release = release
	d.follow(f)
	return d.future()
}

var errReleased = invalid("Result", "the value was released when the futures derived from this one, such as an Any or an All, dropped it")

// newMark has release run on a goroutine of its own, since it is the user's code.
func newMark[T any](release func(T), value T) *custody.Mark {
	return custody.NewMark(func() {
		go promise.Catch(func() { release(value) }, func(err error) {
			slog.Error("gpuasync: the release function of future.OnDrop did not return", "error", err)
		})
	})
}

// want counts a dependent of f, until letGo.
func (f *Future[T]) want() (letGo func()) {
	if owner, ok := f.cell().Source().(custody.Owner); ok {
		return owner.Keeper().Want()
	}
	own := f.derived()
	if own == nil {
		return func() {}
	}
	d := own.lock() // a future with dependents is not merged, so d stays the root
	defer d.mu.Unlock()
	if !d.demand.Exists() {
		d.mark.Hold()
	}
	d.demand.Dependents++
	// Deriving from a merged future says nothing of the one that absorbed it.
	d.demand.HandedOn = d.demand.HandedOn || d == own
	return d.letGo
}

func (d *derived[T]) letGo() {
	d.mu.Lock()
	d.demand.Dependents--
	wanted, m := d.demand.Exists(), d.mark
	d.mu.Unlock()
	if !wanted {
		m.Drop()
	}
}

// mark is for a future that has succeeded.
func (f *Future[T]) mark() *custody.Mark {
	switch source := f.cell().Source().(type) {
	case *derived[T]:
		return source.root().mark
	case custody.Owner:
		return source.Keeper().Mark()
	}
	return nil
}

// handOver is the step by which every result of f reaches the user.
func (f *Future[T]) handOver(value T, err error) (T, error) {
	if err == nil && !f.mark().Receive() {
		var zero T
		return zero, errReleased
	}
	return value, spoil.Receive(err)
}

// share returns the result of a resolved f, for another future to carry.
func (f *Future[T]) share() result[T] {
	value, err := f.cell().Result()
	if err != nil {
		return result[T]{value: value, err: err}
	}
	m := f.mark()
	if !m.Hold() {
		return result[T]{err: errReleased}
	}
	return result[T]{value: value, mark: m}
}

// peekError returns f's error without receiving its value.
func (f *Future[T]) peekError() error {
	_, err := f.cell().Result()
	return err
}
