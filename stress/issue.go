package stress

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/ops"
)

// A job is an op and what should come of it. Only op is required.
type job[T any] struct {
	op ops.Op[T]
	// away is the rig to submit to, if it is not the worker's own.
	away *rig
	// on is the target, if not just any will do.
	on devctx.Target
	// submit stands in for op's Submit.
	submit func(context.Context) *future.Future[T]
	// after is a future that op comes after, and may be refused with the error of.
	after *future.Future[ops.Void]
	// refusal is the error that must keep the op from running, and failure the
	// one that it must end with if it does run.
	refusal, failure error
	// makesBuffer says that the op's result has to be freed.
	makesBuffer bool

	// placed is called as soon as Submit or Run has returned.
	placed func(runs fate)
	// submitted is given the future, if there is one.
	submitted func(*future.Future[T])
	// resolved checks the result. If it is set, the future is abandoned only if
	// abandoned is too, and then that is called instead.
	resolved  func(value T, err error) error
	abandoned func()
}

// A submission is a job on its way.
type submission[T any] struct {
	job[T]
	style
	w      *worker
	ledger *ledger
	ctx    context.Context
	cancel context.CancelFunc
	runs   fate
	// early is the error, if any, that there was when Submit or Run returned.
	early error
	// cancelled says that Cancel was called.
	cancelled bool
}

// issue submits a job in the given style. An op that Close refused gives ErrClosed;
// any other error is a violation, of this job or of one deferred earlier.
func issue[T any](w *worker, st style, j job[T]) error {
	on, g := w.target(), w.rig
	if j.away != nil {
		on, g = j.away.dev, j.away
	}
	if j.on != nil {
		on = j.on
	}
	s := submission[T]{job: j, style: st, w: w, ledger: w.ledgerOf(g)}
	s.ctx, s.cancel = w.context(st.scope)
	s.ledger.submitted++

	op, began := j.op, w.round.run.ticks.Load()
	if st.urgent {
		op = op.Urgent()
		s.ledger.urgent++
	}
	var f *future.Future[T]
	var value T
	var err error
	switch {
	case j.submit != nil:
		f = j.submit(s.ctx)
	case st.entry == byRun:
		value, err = op.Run(s.ctx, on)
	case st.entry == bySubmit:
		f = op.Submit(s.ctx, on)
	default:
		f = op.TrySubmit(s.ctx, on)
	}
	if f != nil {
		if j.submitted != nil {
			j.submitted(f)
		}
		if value, err = f.Result(); errors.Is(err, future.ErrPending) {
			err = nil
		}
	}
	s.place(err)
	if st.scope.ends() || st.entry == byTrySubmit {
		if late := s.checkPrompt("submitting", began); late != nil {
			return late
		}
	}
	if f == nil || err != nil {
		return s.conclude(value, err)
	}
	if st.scope == revoked {
		s.cancel()
	}
	return s.follow(f)
}

func (s *submission[T]) place(early error) {
	s.early = early
	switch {
	case s.refusal != nil, s.scope == stillborn, errors.Is(early, ops.ErrNotStarted):
		s.runs = never
	case early == nil, s.failure != nil && errors.Is(early, s.failure):
		s.runs = surely
	case isCancellation(early):
		s.runs = perhaps
	}
	if s.placed != nil {
		s.placed(s.runs)
	}
}

// inherits reports whether the op was refused for the future that it comes after. It has then
// failed, even if that one was cancelled. Only the words tell that from a cancel of its own.
func (s *submission[T]) inherits(err error) bool {
	return s.runs == never && err != nil && errors.Is(err, failureOf(s.after)) && strings.Contains(err.Error(), "comes after a future")
}

// explains reports whether the op was given cause to resolve with err.
func (s *submission[T]) explains(err error) bool {
	switch {
	case s.runs == never && s.early == nil:
		return false
	case err == nil:
		return s.failure == nil
	case s.inherits(err):
		return true
	case errors.Is(err, context.Canceled) && s.cancelled:
		return true
	case isCancellation(err):
		return errors.Is(err, s.ctx.Err())
	case errors.Is(err, devctx.ErrBusy):
		return s.early != nil && s.entry == byTrySubmit
	case errors.Is(err, devctx.ErrClosed):
		// Close lets accepted work finish.
		return s.early != nil && s.w.round.closing.Load()
	}
	return errors.Is(err, s.refusal) || errors.Is(err, s.failure)
}

func (s *submission[T]) conclude(value T, err error) error {
	s.w.round.run.beat()
	if s.inherits(err) {
		s.ledger.failed++
	} else {
		s.ledger.resolved(s.runs, err)
	}
	explained := s.explains(err)
	if s.cancel != nil {
		s.cancel()
	}
	switch {
	case !explained && err == nil:
		return violation("%s succeeded, and should not have (%+v)", s.op.Name(), s.style)
	case !explained:
		return violation("an op failed without cause (%+v): %w", s.style, err)
	case errors.Is(err, ops.ErrNotStarted) != (s.runs == never):
		return violation("an op's error is wrong about whether it started (%+v): %w", s.style, err)
	case s.resolved != nil:
		if err := s.resolved(value, err); err != nil {
			return fmt.Errorf("%s: %w", s.op.Name(), err)
		}
	}
	if errors.Is(err, devctx.ErrClosed) {
		return err
	}
	return nil
}
