package future_test

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/future"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errA, errB = errors.New("a"), errors.New("b")

func resolved[T any](value T, err error) *future.Future[T] {
	f, resolve := future.New[T]()
	resolve(value, err)
	return f
}

func pending(n int) (fs []*future.Future[int], resolve []func(int, error) bool) {
	for range n {
		f, r := future.New[int]()
		fs, resolve = append(fs, f), append(resolve, r)
	}
	return fs, resolve
}

func increment(n int) (int, error) { return n + 1, nil }

func wantValue[T any](t *testing.T, f *future.Future[T], want T) {
	t.Helper()
	if got, err := f.Await(t.Context()); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
}

func wantFailure[T any](t *testing.T, f *future.Future[T], want error) error {
	t.Helper()
	_, err := f.Await(t.Context())
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
	return err
}

// wantNow checks the futures' errors without waiting.
func wantNow[T any](t *testing.T, want error, fs ...*future.Future[T]) {
	t.Helper()
	for i, f := range fs {
		if _, err := f.Result(); !errors.Is(err, want) {
			t.Fatalf("future %d has error %v, want %v", i, err, want)
		}
	}
}

func TestResolvesOnce(t *testing.T) {
	f, resolve := future.New[int]()
	done := f.Done()
	wantNow(t, future.ErrPending, f)
	select {
	case <-done:
		t.Fatal("done while pending")
	default:
	}
	if !resolve(1, nil) || resolve(2, errA) {
		t.Fatal("want only the first resolve to win")
	}
	f.Cancel()
	<-done
	wantValue(t, f, 1)
}

func TestCancelResolvesBeforeReturning(t *testing.T) {
	f, resolve := future.New[int]()
	f.Cancel()
	wantNow(t, context.Canceled, f)
	if resolve(1, nil) {
		t.Fatal("resolved after Cancel")
	}
}

func TestAwaitContextEndsOnlyThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, resolve := future.New[int]()
		f := future.Map(in, increment)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := f.Await(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		resolve(1, nil)
		wantValue(t, f, 2)
	})
}

func TestNilArgumentsAreErrors(t *testing.T) {
	var (
		none  *future.Future[int]
		noCtx context.Context
	)
	in, _ := future.New[int]()
	next := func(int) *future.Future[int] { return in }

	none.Cancel()
	<-none.Done()
	wantNow(t, future.ErrInvalid,
		none,
		future.Go(noCtx, func(context.Context) (int, error) { return 0, nil }),
		future.Go[int](t.Context(), nil),
		future.Map(none, increment),
		future.Map[int, int](in, nil),
		future.Then(none, next),
		future.Then[int, int](in, nil),
		future.Any(in, none),
		future.Any[int]())
	wantNow(t, future.ErrInvalid, future.All(in, none))
	_ = wantFailure(t, none, future.ErrInvalid)
	_ = wantFailure(t, future.Then(resolved(1, nil), func(int) *future.Future[int] { return nil }), future.ErrInvalid)
	if _, err := in.Await(noCtx); !errors.Is(err, future.ErrInvalid) {
		t.Errorf("Await: %v", err)
	}
	wantNow(t, future.ErrPending, in)
}

func TestFutureExposesOnlyItsMethods(t *testing.T) {
	for field := range reflect.TypeFor[future.Future[int]]().Fields() {
		if field.IsExported() {
			t.Errorf("field %s is exported", field.Name)
		}
	}
	var names []string
	for method := range reflect.TypeFor[*future.Future[int]]().Methods() {
		names = append(names, method.Name)
	}
	if want := []string{"Await", "Cancel", "Done", "Result"}; !reflect.DeepEqual(names, want) {
		t.Errorf("methods are %v, want %v", names, want)
	}
}
