package batch_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var errMine = errors.New("the user's error")

func wantStarted(t *testing.T, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) || errors.Is(err, ops.ErrNotStarted) {
		t.Errorf("got %v, want %v without ErrNotStarted", err, cause)
	}
}

func TestLeavingTheQueue(t *testing.T) {
	withRig(t, config{MaxSize: 8}, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancelCause(t.Context())
		r.submit(t.Context(), 0, 1)
		submitted, ran, cancelled := r.submit(ctx, 2)[0], r.run(ctx, 3), r.submit(t.Context(), 4, 5)[0]
		cancel(errMine)
		cancelled.Cancel()
		errs := []error{errOf(cancelled), errOf(submitted), errOf(ran), errOf(r.run(ctx, 6)), errOf(r.Submit(ctx, 7))}
		testdev.WantEach(t, ops.ErrNotStarted, errs...)
		testdev.WantEach(t, context.Canceled, errs...)
		testdev.WantEach(t, errMine, errs[1:]...)
		r.open()
		r.wantBatches([]int{0}, []int{1, 5})
		wantStats(t, r.Batcher, batch.Stats{Batches: 2, Items: 3, Dropped: 5})
	})
}

// lateTimer is a context whose timer has yet to fire.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAnExpiredItemIsDroppedBeforeItsCallerNotices(t *testing.T) {
	withRig(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0)
		expired := r.run(lateTimer{t.Context(), time.Now().Add(time.Second)}, 1)
		r.submit(t.Context(), 2, 3)
		time.Sleep(time.Second)
		r.open()
		r.wantBatches([]int{0}, []int{2, 3})
		testdev.WantError(t, errOf(expired), ops.ErrNotStarted, "deadline")
	})
}

func TestLeavingABatch(t *testing.T) {
	withRig(t, config{MaxSize: 8}, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		r.submit(t.Context(), 0)
		ran, futures := r.run(ctx, 1), r.submit(t.Context(), 2, 3)
		r.step()
		cancel()
		futures[0].Cancel()
		wantStarted(t, errOf(ran), context.Canceled)
		wantStarted(t, errOf(futures[0]), context.Canceled)
		if err := r.contexts[1].Err(); err != nil {
			t.Errorf("with a caller left, the batch's context has ended: %v", err)
		}
		r.step()
		wantResult(t, futures[1], 6)
		wantStats(t, r.Batcher, batch.Stats{Batches: 2, Items: 4, Abandoned: 2})
	})
}

func TestALoneCallerLeavesAFunctionThatIgnoresItsContext(t *testing.T) {
	withRig(t, config{MaxSize: 8}, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantStarted(t, testdev.ErrOf(r.Run(ctx, 1)), context.DeadlineExceeded)
	})
}

func TestTheBatchsContext(t *testing.T) {
	withRig(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		within := func(d time.Duration, in int) *future.Future[int] {
			return r.submit(lateTimer{t.Context(), time.Now().Add(d)}, in)[0]
		}
		r.submit(t.Context(), 0)
		longer, shorter := within(time.Hour, 1), within(time.Minute, 2)
		within(time.Hour, 3)
		r.submit(t.Context(), 4)
		r.step()
		if deadline, _ := r.contexts[1].Deadline(); time.Until(deadline) != time.Hour {
			t.Errorf("the deadline is in %v, want the latest", time.Until(deadline))
		}
		longer.Cancel()
		shorter.Cancel()
		testdev.WantError(t, r.contexts[1].Err(), context.Canceled)
		r.step()
		if _, has := r.contexts[2].Deadline(); has {
			t.Error("the batch has a deadline, though one of its items has none")
		}
	})
}

func TestErrorsOfItemsAndOfBatches(t *testing.T) {
	unstartedOp := testdev.ErrOf(ops.Seq().Run(t.Context(), (*devctx.Device)(nil)))
	testdev.WantError(t, unstartedOp, ops.ErrNotStarted)
	for name, c := range map[string]struct {
		end  func(*ints) error
		want error
	}{
		"an error":          {func(*ints) error { return errMine }, errMine},
		"an unstarted op":   {func(*ints) error { return unstartedOp }, devctx.ErrInvalid},
		"no answer":         {func(*ints) error { return nil }, devctx.ErrInvalid},
		"a panic":           {func(*ints) error { panic("boom") }, future.ErrPanic},
		"a Goexit":          {func(*ints) error { runtime.Goexit(); return nil }, future.ErrPanic},
		"a panic in Answer": {func(b *ints) error { b.Answer(func(int, int) (int, error) { panic("boom") }); return nil }, future.ErrPanic},
		"nested callbacks":  {func(b *ints) error { b.Read(func(int, int) error { b.Answer(double); return nil }); return nil }, devctx.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				errItem := errors.New("a bad item")
				var kept *ints
				b := start(t, config{MaxSize: 2, MaxDelay: time.Second}, func(ctx context.Context, b *ints) error {
					if kept != nil {
						kept.Answer(func(int, int) (int, error) { return 0, errors.New("an old batch reached a new item") })
						return doubleAll(ctx, b)
					}
					kept = b
					b.Read(func(_, in int) error { return map[int]error{1: errItem}[in] })
					return c.end(b)
				})
				bad, other, later := b.Submit(t.Context(), 1), b.Submit(t.Context(), 2), b.Submit(t.Context(), 3)
				wantStarted(t, errOf(bad), errItem)
				wantStarted(t, errOf(other), c.want)
				wantResult(t, later, 6)
				wantStats(t, b, batch.Stats{Batches: 2, Items: 3, Failed: 2})
			})
		})
	}
}

// A nil pointer in an error is a common slip, and this one panics when it is unwrapped.
func TestAnErrorThatPanicsFailsOnlyItsItems(t *testing.T) {
	var broken error = (*fs.PathError)(nil)
	for name, fail := range map[string]func(*ints) error{
		"returned":    func(*ints) error { return broken },
		"panicked":    func(*ints) error { panic(broken) },
		"from Read":   func(b *ints) error { b.Read(func(int, int) error { return broken }); return nil },
		"from Answer": func(b *ints) error { b.Answer(func(int, int) (int, error) { return 0, broken }); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				next := fail
				b := start(t, config{MaxSize: 1}, func(_ context.Context, b *ints) error { return next(b) })
				wantStarted(t, errOf(b.Submit(t.Context(), 1)), future.ErrPanic)
				next = func(b *ints) error { return doubleAll(t.Context(), b) }
				wantResult(t, b.Submit(t.Context(), 2), 4)
				wantStats(t, b, batch.Stats{Batches: 2, Items: 2, Failed: 1})
			})
		})
	}
}

func TestTheContextEndsWhenReadFailsTheLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		b := start(t, config{MaxSize: 2, MaxDelay: time.Hour}, func(ctx context.Context, b *ints) error {
			<-gate
			b.Read(func(int, int) error { return errMine })
			if ctx.Err() == nil {
				t.Error("the batch goes on for nobody")
			}
			return nil
		})
		leaves, fails := b.Submit(t.Context(), 1), b.Submit(t.Context(), 2)
		synctest.Wait()
		leaves.Cancel()
		close(gate)
		wantStarted(t, errOf(fails), errMine)
	})
}

func TestAnswersStandWhenTheirBatchFails(t *testing.T) {
	b := start(t, config{MaxSize: 2, MaxDelay: time.Hour}, func(_ context.Context, b *ints) error {
		b.Answer(func(i, in int) (int, error) { return in, []error{nil, errMine}[i] })
		panic("boom")
	})
	good, bad := b.Submit(t.Context(), 1), b.Submit(t.Context(), 2)
	wantResult(t, good, 1)
	testdev.WantError(t, testdev.ErrOf(bad.Await(t.Context())), errMine)
}

func TestLeavingWaitsForTheCallbackThatHasTheItem(t *testing.T) {
	for name, leave := range map[string]func(context.Context, context.CancelFunc, *future.Future[int]) error{
		"Cancel": func(_ context.Context, _ context.CancelFunc, f *future.Future[int]) error {
			f.Cancel()
			return testdev.ErrOf(f.Result())
		},
		"Await with the item's context": func(ctx context.Context, cancel context.CancelFunc, f *future.Future[int]) error {
			cancel()
			return testdev.ErrOf(f.Await(ctx))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var reading atomic.Bool
			entered, leaving := make(chan struct{}), make(chan struct{})
			b := start(t, config{MaxSize: 1}, func(ctx context.Context, b *ints) error {
				b.Read(func(int, int) error {
					reading.Store(true)
					defer reading.Store(false)
					close(entered)
					<-leaving
					for range 1000 {
						runtime.Gosched()
					}
					return nil
				})
				<-ctx.Done()
				b.Answer(func(int, int) (int, error) { t.Error("an item was used after its caller left"); return 0, nil })
				return nil
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			f := b.Submit(ctx, 1)
			<-entered
			close(leaving)
			err := leave(ctx, cancel, f)
			if reading.Load() {
				t.Error("the caller left while its item was being read")
			}
			wantStarted(t, err, context.Canceled)
		})
	}
}

func TestAnAwaitWithAnotherContextLeavesTheItem(t *testing.T) {
	withRig(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		f := r.Submit(t.Context(), 1)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testdev.WantError(t, testdev.ErrOf(f.Await(brief)), context.DeadlineExceeded)
		r.open()
		wantResult(t, f, 2)
	})
}

// onCallersGoroutine reports whether a batch function was called from within Run.
func onCallersGoroutine() bool { return bytes.Contains(debug.Stack(), []byte("]).Run(")) }

func TestInline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		b := start(t, config{MaxSize: 8, Inline: true}, func(_ context.Context, b *ints) error {
			if onCallersGoroutine() {
				<-gate
				panic("on the caller's goroutine")
			}
			b.Answer(func(int, int) (int, error) { return b.Len(), nil })
			return nil
		})
		var callers []*future.Future[int]
		for range 3 {
			callers = append(callers, future.Go(t.Context(), func(ctx context.Context) (int, error) { return b.Run(ctx, 0) }))
			synctest.Wait()
		}
		close(gate)
		testdev.WantError(t, errOf(callers[0]), future.ErrPanic, "caller's goroutine")
		wantResult(t, callers[1], 2)
		wantResult(t, callers[2], 2)
		wantResult(t, b.Submit(t.Context(), 0), 1)
	})
}

func TestAnInlineCallerLeavesLikeAnyOther(t *testing.T) {
	for _, inline := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			b := start(t, config{MaxSize: 1, Inline: inline}, func(ctx context.Context, _ *ints) error {
				cancel(errMine)
				<-ctx.Done()
				return nil
			})
			err := testdev.ErrOf(b.Run(ctx, 1))
			wantStarted(t, err, context.Canceled)
			wantStarted(t, err, errMine)
			wantStats(t, b, batch.Stats{Batches: 1, Items: 1, Abandoned: 1})
		})
	}
}

func TestAnInlineGoexitFreesItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		b := start(t, config{MaxSize: 1, Inline: true}, func(ctx context.Context, b *ints) error {
			if onCallersGoroutine() {
				<-gate
				runtime.Goexit()
			}
			return doubleAll(ctx, b)
		})
		go func() { _, _ = b.Run(t.Context(), 1) }()
		synctest.Wait()
		queued := b.Submit(t.Context(), 2)
		close(gate)
		wantResult(t, queued, 4)
		wantStats(t, b, batch.Stats{Batches: 2, Items: 2, Failed: 1})
	})
}

func TestADeadlineOnAHeldDevice(t *testing.T) {
	for _, inline := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev, control := gputest.Open(t)
			x, host := testdev.Must(ops.Alloc[int64](dev, 1))(t), make([]int64, 1)
			defer x.Free()
			b := start(t, config{MaxSize: 1, Inline: inline}, func(ctx context.Context, b *ints) error {
				b.Read(func(i, in int) error { host[i] = int64(in); return nil })
				if _, err := ops.Seq(x.Upload(host), x.DownloadTo(host)).Run(ctx, dev); err != nil {
					return err
				}
				b.Answer(func(i, _ int) (int, error) { return int(host[i]), nil })
				return nil
			})
			release, began := control.Hold(), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			wantStarted(t, testdev.ErrOf(b.Run(ctx, 1)), context.DeadlineExceeded)
			if took := time.Since(began); took != time.Second {
				t.Errorf("the caller left after %v", took)
			}
			next := b.Submit(t.Context(), 2)
			synctest.Wait()
			release()
			wantResult(t, next, 2)
		})
	}
}
