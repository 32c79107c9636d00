package future_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/future"
)

func TestAllKeepsArgumentOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, resolve := pending(3)
		args := []*future.Future[int]{fs[0], fs[1], fs[2], fs[0]}
		all := future.All(args...)
		clear(args)
		resolve[2](30, nil)
		resolve[0](10, nil)
		synctest.Wait()
		wantNow(t, future.ErrPending, all)
		resolve[1](20, nil)
		wantValue(t, all, []int{10, 20, 30, 10})
		wantValue(t, future.All[int](), []int{})
	})
}

func TestAllFailsWithTheFirstFailureAndCancelsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, resolve := pending(3)
		all := future.All(fs...)
		resolve[2](0, errA)
		resolve[1](0, errB)
		_ = wantFailure(t, all, errA)
		all.Cancel()
		synctest.Wait()
		wantNow(t, future.ErrPending, fs[0])
	})
}

func TestAnyTakesTheFirstSuccessAndCancelsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, resolve := pending(4)
		first := future.Any(fs...)
		resolve[0](0, errA)
		synctest.Wait()
		wantNow(t, future.ErrPending, first)
		resolve[2](2, nil)
		resolve[1](1, nil)
		wantValue(t, first, 2)
		synctest.Wait()
		wantNow(t, future.ErrPending, fs[3])
	})
}

func TestAnyJoinsFailuresInArgumentOrder(t *testing.T) {
	fs, resolve := pending(2)
	first := future.Any(fs...)
	resolve[1](0, errB)
	resolve[0](0, errA)
	if err := wantFailure(t, first, errA); !errors.Is(err, errB) || err.Error() != "a\nb" {
		t.Fatalf("got %q", err)
	}
}

func wantYields(t *testing.T, seq iter.Seq2[int, error], want []int, wantLast error) {
	t.Helper()
	var got []int
	var last error
	for i, err := range seq {
		got, last = append(got, i), err
	}
	if !slices.Equal(got, want) || !errors.Is(last, wantLast) {
		t.Fatalf("got %v ending in %v; want %v ending in %v", got, last, want, wantLast)
	}
}

func TestCompletedFollowsCompletionOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, resolve := pending(5)
		seq := future.Completed(t.Context(), fs...)
		resolve[3](0, nil)
		resolve[1](0, errA)
		go func() {
			synctest.Wait()
			resolve[4](0, nil)
			fs[0].Cancel()
			resolve[2](0, nil)
		}()
		wantYields(t, seq, []int{1, 3, 4, 0, 2}, nil)
		wantYields(t, seq, []int{0, 1, 2, 3, 4}, nil)
		wantYields(t, future.Completed[int](t.Context()), nil, nil)
	})
}

func TestCompletedYieldsWhatIsReadyThenTheContextError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	fs, resolve := pending(4)
	resolve[0](0, nil)
	resolve[2](0, nil)
	for range 50 {
		wantYields(t, future.Completed(ctx, fs...), []int{0, 2, -1}, context.Canceled)
	}
	wantNow(t, future.ErrPending, fs[1], fs[3])
}

func TestCompletedRefusesNil(t *testing.T) {
	var noCtx context.Context
	wantYields(t, future.Completed(noCtx, resolved(0, nil)), []int{-1}, future.ErrInvalid)
	wantYields(t, future.Completed(t.Context(), resolved(0, nil), nil), []int{-1}, future.ErrInvalid)
}
