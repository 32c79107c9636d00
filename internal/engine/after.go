package engine

// This file orders an op after futures.

import (
	"context"
	"errors"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// A placedOp is the source of an op's future.
type placedOp interface {
	// place is where the op is on d. It is not ok if the op is another device's, or never got there.
	place(d *Device) (at order.Point, ok bool)
	// failure is the op's error, if it has failed on its lane. Its future may have yet to resolve.
	failure() error
}

func (f *future[T]) place(d *Device) (order.Point, bool) {
	if f.dev != d || f.seq == 0 {
		return order.Point{}, false
	}
	return order.Point{Lane: &f.lane.order, Seq: f.seq}, true
}

func (f *future[T]) failure() error { return f.fate.failure() }

// An earlierFailure is the error of an op or a future that a later op depends on.
type earlierFailure struct{ err error }

// afterFailure passes on the first failure of a chain of ops as it is, so that the error does not grow with the chain.
func afterFailure(err error) earlierFailure {
	if first, ok := errors.AsType[earlierFailure](err); ok {
		return first
	}
	return earlierFailure{err}
}

func (e earlierFailure) Error() string {
	if cause, ok := e.err.(*spoil.Cause); ok { //nolint:errorlint // any other error names its own op
		return "it depends on " + cause.Culprit() + ", which failed: " + e.err.Error()
	}
	return "it comes after a future that failed: " + e.err.Error()
}

func (e earlierFailure) Unwrap() error { return e.err }

// followFutures finds the places of the futures that the op comes after, and waits for those that have none.
func (s *submission) followFutures(ctx context.Context) error {
	p := &s.draft.plan
	if err := firstFailure(p.After); err != nil {
		return err
	}
	for _, f := range p.After {
		if !errors.Is(f.Err(), promise.ErrPending) {
			continue
		}
		if op, ok := f.Source().(placedOp); ok {
			if at, ok := op.place(s.dev); ok {
				p.Awaited = append(p.Awaited, at)
				continue
			}
		}
		if err := s.awaitOnHost(ctx, f); err != nil {
			return err
		}
	}
	return firstFailure(p.After)
}

func firstFailure(futures []promise.Untyped) error {
	for _, f := range futures {
		if err := f.Err(); err != nil && err != promise.ErrPending { //nolint:errorlint // a failure may wrap ErrPending
			return afterFailure(err)
		}
	}
	return nil
}

func (s *submission) awaitOnHost(ctx context.Context, f promise.Untyped) error {
	if s.mode == trying {
		return driver.ErrBusy
	}
	select {
	case <-f.Done():
		return firstFailure([]promise.Untyped{f})
	case <-ctx.Done():
		return promise.ContextError(ctx)
	case <-s.dev.domain.Done():
		return s.dev.Err()
	}
}
