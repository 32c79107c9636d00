package batch

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/ops"
)

// Those that overload causes are made once.
var (
	errBusy     = notStarted(fmt.Errorf("the batch queue is full: %w", devctx.ErrBusy))
	errClosed   = notStarted(fmt.Errorf("the batcher is %w", devctx.ErrClosed))
	errTooLate  = error(&itemError{cause: context.DeadlineExceeded})
	errNoAnswer = invalid("the function returned without answering the item")
)

// An itemError is a cause, and whether the item had reached a batch. That overrides any
// ErrNotStarted in the cause, which is about an op: the function may have run others.
type itemError struct {
	cause   error
	started bool
}

func notStarted(cause error) error {
	if cause == context.DeadlineExceeded { //nolint:errorlint // an error that wraps it has more to say
		return errTooLate
	}
	return &itemError{cause: cause}
}

// started leaves most errors as they are, so that users can compare their own.
//
// Looking into an error runs its methods, which may panic, as most do on a nil pointer.
// The item must end all the same, so it then gets that panic.
func started(cause error) error {
	return promise.Guard(func() error {
		if !errors.Is(cause, ops.ErrNotStarted) {
			return cause
		}
		return &itemError{cause: cause, started: true}
	})
}

// deviceIsGone reports whether a function's error says that it cannot serve again. Like
// started, it survives an error whose methods panic.
func deviceIsGone(err error) (gone bool) {
	defer func() { _ = recover() }()
	return errors.Is(err, devctx.ErrDeviceLost) || errors.Is(err, devctx.ErrClosed)
}

func (e *itemError) Error() string {
	if e.started {
		return e.cause.Error()
	}
	return "item not started: " + e.cause.Error()
}

func (e *itemError) Is(target error) bool {
	if target == ops.ErrNotStarted {
		return !e.started
	}
	return errors.Is(e.cause, target)
}

func (e *itemError) As(target any) bool { return errors.As(e.cause, target) }
