package future_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// chain derives n futures from f, one from another, with every combinator. Its
// value is f's plus n/4.
func chain(f *future.Future[int], n int) *future.Future[int] {
	for range n / 4 {
		f = future.Then(future.All(future.Any(future.Map(f, increment))), func(v []int) *future.Future[int] {
			return resolved(v[0], nil)
		})
	}
	return f
}

func TestPendingCombinatorsUseNoGoroutine(t *testing.T) {
	in, resolve := future.New[int]()
	before := runtime.NumGoroutine()
	f := chain(in, 4000)
	if after := runtime.NumGoroutine(); after > before {
		t.Errorf("goroutines went from %d to %d", before, after)
	}
	resolve(0, nil)
	wantValue(t, f, 1000)
}

func TestLongChainsDoNotResolveRecursively(t *testing.T) {
	for _, failure := range []error{nil, errA} {
		in, resolve := future.New[int]()
		f := in
		for range 1000 {
			f = future.Any(f)
		}
		depths := make(chan int, 2)
		for _, end := range []*future.Future[int]{f, chain(in, 1000)} {
			(*promise.Cell[int])(end).OnResolve(func() { depths <- runtime.Callers(0, make([]uintptr, 100)) })
		}
		resolve(0, failure)
		if depth := max(<-depths, <-depths); depth > 20 {
			t.Errorf("with error %v the end resolved at least %d frames deep", failure, depth)
		}
	}
}

func TestCancelWalksALongChain(t *testing.T) {
	in, _ := future.New[int]()
	chain(in, 20_000).Cancel()
	wantNow(t, context.Canceled, in)
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLongLivedInputKeepsNothing(t *testing.T) {
	const rounds = 10_000
	forever, _ := future.New[int]()
	good, bad := resolved(1, nil), resolved(0, errA)
	for name, use := range map[string]func(){
		"Any": func() { <-future.Any(forever, good, forever).Done() },
		"All": func() { <-future.All(forever, bad, forever).Done() },
		"Completed": func() {
			for i, err := range future.Completed(t.Context(), forever, good) {
				if i != 1 || err != nil {
					t.Fatalf("got %d, %v", i, err)
				}
				break
			}
		},
	} {
		before := heapBytes()
		for range rounds {
			use()
		}
		// A forgotten hook keeps well over 100 bytes.
		if kept := (heapBytes() - before) / rounds; kept > 32 {
			t.Errorf("%s keeps %d bytes a round", name, kept)
		}
	}
	wantNow(t, future.ErrPending, forever)
}

// slowSource takes until gate is closed to cancel, as a copy-out in progress does.
type slowSource struct {
	cell promise.Cell[int]
	gate chan struct{}
}

func (s *slowSource) Cancel(cause error) { <-s.gate; s.cell.Fail(cause) }
func (*slowSource) Spin(context.Context) {}

func TestCancellationShowsOnlyOnceInputsHaveResolved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &slowSource{gate: make(chan struct{})}
		s.cell.SetSource(s)
		f := future.Map((*future.Future[int])(&s.cell), increment)
		returned := make(chan struct{}, 2)
		for range cap(returned) {
			go func() { f.Cancel(); returned <- struct{}{} }()
		}
		synctest.Wait()
		if _, err := f.Result(); len(returned) > 0 || !errors.Is(err, future.ErrPending) {
			t.Errorf("%d Cancels returned and the error is %v while the input is pending", len(returned), err)
		}
		close(s.gate)
		_ = wantFailure(t, f, context.Canceled)
	})
}

func TestCancelRacesWithResults(t *testing.T) {
	for round := range 2000 {
		fs, resolve := pending(2)
		f := future.All(chain(fs[0], 4), future.Any(fs[1], fs[1]))
		var wg sync.WaitGroup
		for i := range fs {
			wg.Go(func() { resolve[i](10*i, nil) })
			wg.Go(func() {
				for range round % 16 {
					runtime.Gosched()
				}
				f.Cancel()
				for _, in := range fs {
					if _, err := in.Result(); errors.Is(err, future.ErrPending) {
						t.Error("an input is pending after Cancel")
					}
				}
				if _, err := f.Result(); err != nil && !errors.Is(err, context.Canceled) {
					t.Errorf("after Cancel: %v", err)
				}
			})
		}
		wg.Wait()
		if _, err := f.Result(); err == nil {
			wantValue(t, f, []int{1, 10})
		}
	}
}
