package future_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/future"
)

func TestGoCancelDoesNotWaitForTheFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopped := make(chan error)
		f := future.Go(t.Context(), func(ctx context.Context) (int, error) {
			<-ctx.Done()
			stopped <- ctx.Err()
			return 1, nil
		})
		synctest.Wait()
		f.Cancel()
		wantNow(t, context.Canceled, f)
		if err := <-stopped; !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		synctest.Wait()
		wantNow(t, context.Canceled, f)
	})
}

func TestGoLeavesTheResultToTheFunctionWhenContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	f := future.Go(ctx, func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 1, nil
	})
	cancel()
	wantValue(t, f, 1)
}

func TestGoReleasesItsContext(t *testing.T) {
	ctx, err := future.Go(t.Context(), func(ctx context.Context) (context.Context, error) {
		return ctx, ctx.Err()
	}).Await(t.Context())
	if err != nil || ctx.Err() == nil {
		t.Fatalf("while running: %v; afterwards: %v", err, ctx.Err())
	}
}

func TestFailureSkipsTheFunction(t *testing.T) {
	in := resolved(0, errA)
	_ = wantFailure(t, future.Map(in, func(int) (int, error) { panic("called") }), errA)
	_ = wantFailure(t, future.Then(in, func(int) *future.Future[int] { panic("called") }), errA)
}

func TestFunctionsGiveTheResult(t *testing.T) {
	in := resolved(1, nil)
	wantValue(t, future.Map(in, increment), 2)
	wantValue(t, future.Then(in, func(n int) *future.Future[int] { return resolved(n+2, nil) }), 3)
	_ = wantFailure(t, future.Map(in, func(int) (int, error) { return 0, errA }), errA)
	_ = wantFailure(t, future.Then(in, func(int) *future.Future[int] { return resolved(0, errB) }), errB)
}

func TestFunctionDoesNotBlockTheResolver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, resolve := future.New[int]()
		gate := make(chan int)
		block := func(int) (int, error) { return <-gate, nil }
		early := future.Map(in, block)
		resolve(1, nil)
		late := future.Map(in, block)
		gate <- 5
		gate <- 5
		wantValue(t, future.All(early, late), []int{5, 5})
	})
}

func panicking() { panic(errA) }
func exiting()   { runtime.Goexit() }

func TestPanicAndGoexitBecomeErrors(t *testing.T) {
	in := resolved(1, nil)
	for name, leave := range map[string]func(){"panicking": panicking, "exiting": exiting} {
		for _, f := range []*future.Future[int]{
			future.Go(t.Context(), func(context.Context) (int, error) { leave(); return 0, nil }),
			future.Map(in, func(int) (int, error) { leave(); return 0, nil }),
			future.Then(in, func(int) *future.Future[int] { leave(); return in }),
		} {
			if err := wantFailure(t, f, future.ErrPanic); !strings.Contains(err.Error(), "future_test."+name) {
				t.Errorf("no stack through %s in: %v", name, err)
			}
		}
	}
}

func TestCancelReachesEveryInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, _ := pending(4)
		f := future.All(
			future.Map(fs[0], increment),
			future.Any(fs[0], fs[1]),
			future.Then(fs[2], func(int) *future.Future[int] { t.Error("called"); return nil }),
			future.Then(resolved(0, nil), func(int) *future.Future[int] { return fs[3] }))
		synctest.Wait()
		f.Cancel()
		wantNow(t, context.Canceled, f)
		wantNow(t, context.Canceled, fs...)
	})
}

func TestThenCancelsAFutureReturnedAfterCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := make(chan *future.Future[int])
		f := future.Then(resolved(0, nil), func(int) *future.Future[int] { return <-next })
		synctest.Wait()
		f.Cancel()
		wantNow(t, context.Canceled, f)
		inner, _ := future.New[int]()
		next <- inner
		_ = wantFailure(t, inner, context.Canceled)
	})
}

func TestThenRefusesToWaitForItself(t *testing.T) {
	in, resolve := future.New[int]()
	var f *future.Future[int]
	f = future.Then(in, func(int) *future.Future[int] { return f })
	resolve(0, nil)
	_ = wantFailure(t, f, future.ErrInvalid)
}
