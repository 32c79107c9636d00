package batch_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func itself(in int) int    { return in }
func negative(in int) bool { return in < 0 }

func TestABatchGoesWhenAWorkerIsFree(t *testing.T) {
	withRig(t, config{MaxSize: 3, Workers: 2}, func(t *testing.T, r *rig) {
		began := time.Now()
		futures := r.submit(t.Context(), 0, 1, 2, 3, 4, 5, 6)
		r.wantBatches([]int{0}, []int{1})
		wantStats(t, r.Batcher, batch.Stats{Queued: 5, Running: 2, Batches: 2, Items: 2})
		r.step()
		r.step()
		r.wantBatches([]int{0}, []int{1}, []int{2, 3, 4}, []int{5, 6})
		r.open()
		for i, f := range futures {
			wantResult(t, f, 2*i)
		}
		wantStats(t, r.Batcher, batch.Stats{Batches: 4, Items: 7})
		if want := []int{1, 1, 3, 2}; !slices.Equal(r.sizes, want) || time.Since(began) != 0 {
			t.Errorf("sizes %v after %v, want %v at once", r.sizes, time.Since(began), want)
		}
	})
}

func TestWeightsAndSizes(t *testing.T) {
	withRig(t, config{MaxSize: 10, Weight: itself, Sizes: []int{8, 2, 4}}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 1, 3, 4, 5, 4, 10, 4)
		for _, weight := range []int{11, 0, -1} {
			err := errOf(r.Submit(t.Context(), weight))
			testdev.WantError(t, err, devctx.ErrInvalid, "weight")
			testdev.WantError(t, err, ops.ErrNotStarted)
		}
		r.open()
		r.wantBatches([]int{1}, []int{3, 4}, []int{5, 4}, []int{10}, []int{4})
		if want := []int{2, 8, 10, 10, 4}; !slices.Equal(r.sizes, want) {
			t.Errorf("the sizes are %v, want %v", r.sizes, want)
		}
	})
}

func TestMaxItemsBesideAWeight(t *testing.T) {
	withRig(t, config{MaxSize: 10, MaxItems: 3, Weight: itself}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 1, 1, 1, 1, 1, 9, 2)
		r.open()
		r.wantBatches([]int{1}, []int{1, 1, 1}, []int{1, 9}, []int{2})
	})
}

func TestTheDefaultQueueCountsItems(t *testing.T) {
	for _, c := range []struct {
		cfg  config
		want int
	}{
		{config{MaxSize: 8192, Weight: itself}, 1024},
		{config{MaxSize: 8192, Weight: itself, MaxItems: 600}, 1200},
		{config{MaxSize: 700}, 1400},
	} {
		withRig(t, c.cfg, func(t *testing.T, r *rig) {
			r.submit(t.Context(), 1)
			for range 2000 {
				r.TrySubmit(t.Context(), 1)
			}
			if got := r.Stats().Queued; got != c.want {
				t.Errorf("%d items are queued, want %d", got, c.want)
			}
		})
	}
}

func TestAtMostEightUrgentItemsInARowPassAnother(t *testing.T) {
	for _, size := range []int{1, 5, 64} {
		withRig(t, config{MaxSize: size, Urgent: negative}, func(t *testing.T, r *rig) {
			eight := slices.Repeat([]int{-1}, 8)
			r.submit(t.Context(), slices.Concat([]int{0, 1, 2}, eight, eight, eight)...)
			r.open()
			synctest.Wait()
			got, want := slices.Concat(r.batches...), slices.Concat([]int{0}, eight, []int{1}, eight, []int{2}, eight)
			if !slices.Equal(got, want) {
				t.Errorf("the order is %v, want %v", got, want)
			}
		})
	}
}

func TestADelayLeavesTimeForTheBatch(t *testing.T) {
	for _, batchTime := range []time.Duration{0, 5 * time.Millisecond, 35 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			b := start(t, config{MaxSize: 8, MaxDelay: 50 * time.Millisecond}, func(ctx context.Context, b *ints) error {
				time.Sleep(batchTime)
				return doubleAll(ctx, b)
			})
			wantResult(t, b.Submit(t.Context(), 1), 2) // shows how long a batch takes
			for i := range 50 {
				patient := b.Submit(t.Context(), 1)
				synctest.Wait()
				ctx, cancel := context.WithTimeout(t.Context(), 40*time.Millisecond)
				wantResult(t, b.Submit(ctx, i), 2*i)
				wantResult(t, patient, 2)
				cancel()
			}
			wantStats(t, b, batch.Stats{Batches: 51, Items: 101})
		})
	}
}

func TestUrgentItemsGoFirst(t *testing.T) {
	withRig(t, config{MaxSize: 3, Urgent: negative}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0, 1, 2, -3, 4, -5)
		r.open()
		r.wantBatches([]int{0}, []int{-3, -5, 1}, []int{2, 4})
	})
}

func TestTheDelayRunsFromTheOldestItem(t *testing.T) {
	for _, delay := range []time.Duration{10 * time.Microsecond, 100 * time.Microsecond, time.Hour} {
		withRig(t, config{MaxSize: 8, Workers: 4, MaxDelay: delay, Inline: true}, func(t *testing.T, r *rig) {
			r.open()
			r.run(t.Context(), 1)
			time.Sleep(delay - 1)
			r.submit(t.Context(), 2, 3)
			r.wantBatches()
			time.Sleep(time.Nanosecond)
			r.wantBatches([]int{1, 2, 3})
		})
	}
}

func TestWhatEndsADelayEarly(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  config
		last int
	}{
		"a full batch":   {config{MaxSize: 3}, 3},
		"a heavy item":   {config{MaxSize: 9, Weight: itself}, 6},
		"enough items":   {config{MaxSize: 9, MaxItems: 3}, 3},
		"a full queue":   {config{MaxSize: 9, Queue: 3}, 3},
		"an urgent item": {config{MaxSize: 9, Urgent: func(in int) bool { return in == 3 }}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			c.cfg.MaxDelay = time.Hour
			withRig(t, c.cfg, func(t *testing.T, r *rig) {
				r.submit(t.Context(), 1, 2)
				r.wantBatches()
				r.submit(t.Context(), c.last)
				if len(r.batches) != 1 || len(r.batches[0]) != 3 {
					t.Errorf("the batches are %v, want one of three", r.batches)
				}
			})
		})
	}
}

// A bubble's clock takes another path than the real one.
func TestADelayInRealTime(t *testing.T) {
	for _, delay := range []time.Duration{time.Microsecond, 300 * time.Microsecond, 3 * time.Millisecond} {
		began := time.Now()
		got, err := start(t, config{MaxSize: 2, MaxDelay: delay}, doubleAll).Run(t.Context(), 4)
		if took := time.Since(began); got != 8 || err != nil || took < delay {
			t.Errorf("got %d, %v after %v, with a delay of %v", got, err, took, delay)
		}
	}
	b := start(t, config{MaxSize: 2, MaxDelay: time.Hour}, doubleAll)
	ctx, cancel := context.WithTimeout(t.Context(), testdev.Patience)
	defer cancel()
	for i := 0; i < 2000 && !t.Failed(); i++ {
		first := b.Submit(ctx, 1)
		wantResult(t, b.Submit(ctx, 2), 4)
		wantResult(t, first, 2)
	}
}

func TestAFullQueue(t *testing.T) {
	withRig(t, config{MaxSize: 1, Queue: 2, Urgent: negative}, func(t *testing.T, r *rig) {
		queued := r.submit(t.Context(), 0, 1, 2)
		testdev.WantEach(t, devctx.ErrBusy, errOf(r.TrySubmit(t.Context(), 9)), errOf(r.TrySubmit(t.Context(), -9)))
		testdev.WantError(t, errOf(r.TrySubmit(t.Context(), 9)), ops.ErrNotStarted, "queue is full")

		submitted := future.Go(t.Context(), func(context.Context) (int, error) {
			r.Submit(t.Context(), 3)
			return 0, nil
		})
		testdev.WantError(t, errOf(submitted), future.ErrPending)
		r.run(t.Context(), 4)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := errOf(r.Submit(brief, 9))
		testdev.WantError(t, err, context.DeadlineExceeded)
		testdev.WantError(t, err, ops.ErrNotStarted)
		wantStats(t, r.Batcher, batch.Stats{Queued: 2, Running: 1, Batches: 1, Items: 1, Dropped: 1, Busy: 3})

		queued[1].Cancel()
		wantResult(t, submitted, 0)
		testdev.WantError(t, errOf(r.TrySubmit(t.Context(), 9)), devctx.ErrBusy)
		r.run(t.Context(), -5)
		r.open()
		r.wantBatches([]int{0}, []int{-5}, []int{2}, []int{3}, []int{4})
		wantResult(t, r.TrySubmit(t.Context(), 6), 12)
	})
}

func TestUrgentItemsPassAFullQueue(t *testing.T) {
	withRig(t, config{MaxSize: 3, Queue: 3, Urgent: negative}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0, 1, -2, 3)
		r.run(t.Context(), 4)
		submitted := future.Go(t.Context(), func(ctx context.Context) (int, error) { return r.Submit(ctx, -5).Await(ctx) })
		synctest.Wait()
		r.step()
		r.wantBatches([]int{0}, []int{-2, -5, 1})
		wantStats(t, r.Batcher, batch.Stats{Queued: 2, Running: 1, Batches: 2, Items: 4})
		r.open()
		wantResult(t, submitted, -10)
		r.wantBatches([]int{0}, []int{-2, -5, 1}, []int{3, 4})
	})
}

// Served in order of arrival, each item would reach the head just before its deadline.
// Batches also slow down midway, so that all are cut short until that has been learned.
func TestOverloadStillAnswersInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, quick, slow, half = 4, 3 * time.Millisecond, 12 * time.Millisecond, 2400 * time.Millisecond
		began := time.Now()
		b := start(t, config{MaxSize: size}, func(ctx context.Context, b *ints) error {
			select {
			case <-time.After([]time.Duration{quick, slow, slow}[time.Since(began)/half]):
				return doubleAll(ctx, b)
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		for _, batchTime := range []time.Duration{quick, slow} {
			var futures []*future.Future[int]
			capacity := size * int(half/batchTime)
			for i := range 3 * capacity {
				ctx, cancel := context.WithTimeout(t.Context(), 5*slow)
				defer cancel()
				futures = append(futures, b.Submit(ctx, i))
				time.Sleep(batchTime / (3 * size))
			}
			answered := len(slices.DeleteFunc(futures, func(f *future.Future[int]) bool { return errOf(f) != nil }))
			if answered < capacity*9/10 {
				t.Errorf("%d were answered, with the capacity for %d; %+v", answered, capacity, b.Stats())
			}
		}
	})
}

// Callers who come straight back all time out together, in waves. Three workers share one device.
func TestACrowdWithShortDeadlinesKeepsTheDeviceUseful(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, callers, batchTime, window = 16, 512, 2 * time.Millisecond, 400 * time.Millisecond
		device := make(chan struct{}, 1)
		b := start(t, config{MaxSize: size, Queue: 64, Workers: 3}, func(ctx context.Context, b *ints) error {
			device <- struct{}{}
			time.Sleep(batchTime)
			<-device
			return doubleAll(ctx, b)
		})
		var answered atomic.Int64
		var crowd sync.WaitGroup
		end := time.Now().Add(window)
		for range callers {
			crowd.Go(func() {
				for time.Now().Before(end) {
					ctx, cancel := context.WithTimeout(t.Context(), 10*batchTime)
					if _, err := b.Run(ctx, 1); err == nil && !time.Now().After(end) {
						answered.Add(1)
					}
					cancel()
				}
			})
		}
		crowd.Wait()
		if capacity := int64(size * window / batchTime); answered.Load() < capacity*9/10 {
			t.Errorf("%d were answered, with the capacity for %d; %+v", answered.Load(), capacity, b.Stats())
		}
	})
}

func TestUnderOverloadTheNewestGoFirstButNoneStarves(t *testing.T) {
	withRig(t, config{MaxSize: 2}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		r.submit(t.Context(), 1) // has no deadline
		r.submit(ctx, 2, 3, 4, 5, 6)
		time.Sleep(1500 * time.Millisecond)
		r.open()
		r.wantBatches([]int{0}, []int{1, 6}, []int{5, 4}, []int{2, 3})
	})
}

func TestOneSlowBatchDropsNothing(t *testing.T) {
	withRig(t, config{MaxSize: 1}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0)
		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		futures := r.submit(ctx, 1, 2, 3)
		r.open()
		for i, f := range futures {
			wantResult(t, f, 2*(i+1))
		}
	})
}

func TestCloseDrains(t *testing.T) {
	withRig(t, config{MaxSize: 2, Queue: 2, MaxDelay: time.Hour}, func(t *testing.T, r *rig) {
		began := time.Now()
		futures := append(r.submit(t.Context(), 0, 1, 2, 3), r.run(t.Context(), 4))
		closed := future.Go(t.Context(), func(context.Context) (int, error) {
			r.Close()
			return 0, nil
		})
		testdev.WantError(t, errOf(closed), future.ErrPending)
		late := []error{errOf(r.Submit(t.Context(), 9)), errOf(r.TrySubmit(t.Context(), 9)), errOf(r.run(t.Context(), 9))}
		testdev.WantEach(t, devctx.ErrClosed, late...)
		testdev.WantEach(t, ops.ErrNotStarted, late...)

		r.open()
		wantResult(t, closed, 0)
		for i, f := range futures {
			wantResult(t, f, 2*i)
		}
		if took := time.Since(began); took != 0 {
			t.Errorf("closing took %v", took)
		}
	})
	withRig(t, config{MaxSize: 2, MaxDelay: time.Hour}, func(t *testing.T, r *rig) {
		r.open()
		began, delayed := time.Now(), r.submit(t.Context(), 1)[0]
		r.Close()
		if got, err := delayed.Result(); got != 2 || time.Since(began) != 0 {
			t.Errorf("got %d, %v after %v", got, err, time.Since(began))
		}
	})
}

func TestBadArguments(t *testing.T) {
	for phrase, cfg := range map[string]config{
		"MaxSize 0":     {},
		"MaxSize 9223":  {MaxSize: math.MaxInt},
		"Workers -1":    {MaxSize: 1, Workers: -1},
		"Workers 65":    {MaxSize: 1, Workers: 65},
		"MaxItems -1":   {MaxSize: 1, MaxItems: -1},
		"Queue -1":      {MaxSize: 1, Queue: -1},
		"MaxDelay -1ns": {MaxSize: 1, MaxDelay: -1},
		"size 0":        {MaxSize: 4, Sizes: []int{0}},
		"size 5":        {MaxSize: 4, Sizes: []int{2, 5}},
	} {
		testdev.WantError(t, testdev.ErrOf(batch.New(cfg, doubleAll)), devctx.ErrInvalid, phrase)
	}
	testdev.WantError(t, testdev.ErrOf(batch.New[int, int](config{MaxSize: 1}, nil)), devctx.ErrInvalid, "nil function")

	var noContext context.Context
	b := start(t, config{MaxSize: 1, Workers: 64, Queue: math.MaxInt}, doubleAll)
	testdev.WantEach(t, devctx.ErrInvalid, testdev.ErrOf(b.Run(noContext, 1)), testdev.ErrOf(b.Submit(noContext, 1).Result()))
	wantResult(t, b.Submit(t.Context(), 1), 2)
	for _, none := range []*batch.Batcher[int, int]{nil, {}} {
		testdev.WantEach(t, devctx.ErrInvalid, testdev.ErrOf(none.Run(t.Context(), 1)), testdev.ErrOf(none.TrySubmit(t.Context(), 1).Result()))
		none.Close()
		if none.Stats() != (batch.Stats{}) {
			t.Errorf("no batcher has the stats %+v", none.Stats())
		}
	}
}
