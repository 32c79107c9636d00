package stress

import (
	"context"
	"errors"

	"github.com/gpuasync/gpuasync/future"
)

// follow does with a future what the style says. s is a copy, so that only a
// deferred submission goes to the heap.
func (s submission[T]) follow(f *future.Future[T]) error {
	w := s.w
	switch s.sequel {
	case abandons:
		if s.mayAbandon() {
			s.ledger.abandoned++
			s.ledger.resolved(s.runs, nil)
			if s.abandoned != nil {
				s.abandoned()
			}
			return nil
		}
		s.sequel = awaitsLater
		fallthrough
	case awaitsLater, cancelsLater:
		later := s
		w.deferred = append(w.deferred, func() error { return later.finish(f) })
		return nil
	}
	return s.finish(f)
}

// mayAbandon holds if the op is bound to complete and nobody needs to know when.
func (s *submission[T]) mayAbandon() bool {
	return s.cancel == nil && s.runs == surely && s.failure == nil && (s.resolved == nil || s.abandoned != nil)
}

func (s *submission[T]) finish(f *future.Future[T]) error {
	s.cancelled = s.sequel >= cancels
	began := s.w.round.run.ticks.Load()
	var seen error
	if s.sequel == awaitsInScope {
		// Like Run, this must not return before the op has resolved, even if the context ends.
		_, seen = f.Await(s.ctx)
	} else {
		seen = watch(s.w, s.sequel, f)
	}
	if s.cancelled || s.cancel != nil {
		if late := s.checkPrompt("resolving", began); late != nil {
			return late
		}
	}
	value, err := f.Result()
	select {
	case <-f.Done():
	default:
		return violation("%s: Done is open after the wait or Cancel has returned (%+v)", s.op.Name(), s.style)
	}
	// Whoever looked, and whatever is done to the future now, there is one result.
	f.Cancel()
	_, again := f.Await(context.Background())
	if errors.Is(err, future.ErrPending) || !errors.Is(seen, err) || !errors.Is(again, err) {
		return violation("%s resolved more than one way (%+v): %q, %q and %q", s.op.Name(), s.style, seen, err, again)
	}
	if s.makesBuffer && s.sequel == cancelsDerived && errors.Is(err, future.ErrInvalid) {
		// The op completed, and the derived future dropped its buffer, which the library must then free.
		s.resolved, err = nil, nil
	}
	return s.conclude(value, err)
}

// watch returns the error that a waiter or canceller of f saw.
func watch[T any](w *worker, how sequel, f *future.Future[T]) (err error) {
	ctx := context.Background()
	switch how {
	case selects:
		select {
		case <-f.Done():
		case <-w.live.Done():
		}
	case awaitsImpatiently:
		brief, cancel := context.WithTimeout(ctx, moment(w.rng, longestDawdle))
		defer cancel()
		_, _ = f.Await(brief) // giving up must leave the future as it was
		_, err = f.Await(ctx)
		return err
	case awaitsInCompany, cancelsInCompany:
		other := make(chan error)
		go func() {
			_, err := f.Await(ctx)
			other <- err
		}()
		if how == cancelsInCompany {
			dawdle(moment(w.rng, longestDawdle))
			f.Cancel()
		} else {
			_, _ = f.Await(ctx) // the caller reads the result
		}
		return <-other
	case awaitsDerived:
		_, err = future.All(future.Map(f, identity), future.Any(f)).Await(ctx)
		return err
	case cancelsDerived:
		future.Map(f, identity).Cancel()
	case cancelsSoon:
		dawdle(moment(w.rng, longestDawdle))
		f.Cancel()
	case cancels, cancelsLater:
		f.Cancel()
	default:
		_, err = f.Await(ctx)
		return err
	}
	_, err = f.Result()
	return err
}

func identity[T any](value T) (T, error) { return value, nil }
