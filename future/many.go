package future

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/custody"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// All returns the future of every value, in the order of fs. It fails as soon
// as one of fs does, with that error, and leaves the others running.
func All[T any](fs ...*Future[T]) *Future[[]T] {
	if err := checkInputs("All", fs); err != nil {
		return failed[[]T](err)
	}
	fs = slices.Clone(fs)
	d := derive[[]T]()
	if len(fs) == 0 {
		d.resolve([]T{}, nil)
	}
	gather(d, fs,
		func(err error) bool { return err != nil },
		func(f *Future[T]) { d.fail(f.peekError()) },
		func() { d.settle(collect(fs)) })
	return d.future()
}

// collect makes one result of futures that have all succeeded.
func collect[T any](fs []*Future[T]) result[[]T] {
	values := make([]T, len(fs))
	var parts []*custody.Mark
	for i, f := range fs {
		r := f.share()
		if r.err != nil {
			custody.OfParts(parts).Drop()
			return result[[]T]{err: r.err}
		}
		if values[i] = r.value; r.mark != nil {
			parts = append(parts, r.mark)
		}
	}
	return result[[]T]{value: values, mark: custody.OfParts(parts)}
}

// Any returns the future of the first of fs to succeed, and leaves the others
// running. If all fail, its error joins theirs, in the order of fs. With no
// futures it fails with [ErrInvalid].
func Any[T any](fs ...*Future[T]) *Future[T] {
	if len(fs) == 0 {
		return failed[T](invalid("Any", "no futures"))
	}
	if err := checkInputs("Any", fs); err != nil {
		return failed[T](err)
	}
	fs = slices.Clone(fs)
	d := derive[T]()
	gather(d, fs,
		func(err error) bool { return err == nil },
		func(f *Future[T]) { d.settle(f.share()) },
		func() {
			errs := make([]error, len(fs))
			for i, f := range fs {
				errs[i] = f.peekError()
			}
			d.fail(joinFailures(errs))
		})
	return d.future()
}

// gather starts first with the earliest of fs whose error is decisive, or none
// once all of fs have resolved without one.
func gather[T, U any](d *derived[U], fs []*Future[T], decisive func(error) bool, first func(*Future[T]), none func()) {
	var decided atomic.Bool
	var indecisive atomic.Int64
	for _, f := range fs {
		watch(d, f, func() {
			if !decisive(f.peekError()) {
				if indecisive.Add(1) == int64(len(fs)) {
					d.start(none)
				}
			} else if decided.CompareAndSwap(false, true) {
				d.start(func() { first(f) })
			}
		})
	}
}

// Completed yields the index of each of fs as it resolves, whether it succeeded
// or failed; its Result is then ready. Those that resolved before the loop
// began come first, in the order of fs.
//
// The error is about the loop, not about a future: if ctx ends while the loop
// has to wait, or an argument is nil, the last pair is -1 and the error. Leaving
// the loop early cancels nothing and leaves nothing behind.
func Completed[T any](ctx context.Context, fs ...*Future[T]) iter.Seq2[int, error] {
	fs = slices.Clone(fs)
	return func(yield func(int, error) bool) {
		if ctx == nil {
			yield(-1, invalid("Completed", "nil context"))
			return
		}
		if err := checkInputs("Completed", fs); err != nil {
			yield(-1, err)
			return
		}
		// There is room for every index, so no hook blocks.
		ready := make(chan int, len(fs))
		for i, f := range fs {
			stop := f.cell().OnResolve(func() { ready <- i })
			defer stop()
		}
		for range fs {
			i, err := receive(ctx, ready)
			if !yield(i, err) || err != nil {
				return
			}
		}
	}
}

// receive prefers an index that is ready to a ctx that has ended, as Await does.
func receive(ctx context.Context, ready <-chan int) (int, error) {
	select {
	case i := <-ready:
		return i, nil
	case <-ctx.Done():
		if len(ready) > 0 {
			return <-ready, nil
		}
		return -1, promise.ContextError(ctx)
	}
}

func checkInputs[T any](call string, fs []*Future[T]) error {
	if i := slices.Index(fs, nil); i >= 0 {
		return invalid(call, fmt.Sprintf("future %d is nil", i))
	}
	return nil
}
