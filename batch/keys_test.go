package batch_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func tens(in int) any { return in / 10 }

func TestKeysAreServedInTurn(t *testing.T) {
	withRig(t, config{MaxSize: 2, Key: tens}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 0, 10, 11, 12, 13, 14, 20, 30, 21, 22)
		r.open()
		r.wantBatches([]int{0}, []int{10, 11}, []int{20, 21}, []int{30}, []int{12, 13}, []int{22}, []int{14})
	})
}

func TestAKeyThatFillsTheQueueShutsOutNoOther(t *testing.T) {
	withRig(t, config{MaxSize: 2, Queue: 2, Key: tens}, func(t *testing.T, r *rig) {
		for _, in := range []int{0, 10, 11, 12, 13, 14, 15, 20} {
			r.run(t.Context(), in)
		}
		r.open()
		r.wantBatches([]int{0}, []int{10, 11}, []int{20}, []int{12, 13}, []int{14, 15})
		wantStats(t, r.Batcher, batch.Stats{Batches: 5, Items: 8})
	})
}

func TestAnUrgentKeyPassesOthersButStarvesNone(t *testing.T) {
	withRig(t, config{MaxSize: 4, Key: func(in int) any { return max(in, 0) }, Urgent: negative}, func(t *testing.T, r *rig) {
		four := slices.Repeat([]int{-1}, 4)
		r.submit(t.Context(), slices.Concat([]int{9, 1, 2}, slices.Repeat(four, 5))...)
		r.open()
		r.wantBatches([]int{9}, four, four, []int{1}, four, four, []int{2}, four)
	})
}

func TestEachKeyHasItsOwnDelay(t *testing.T) {
	withRig(t, config{MaxSize: 3, Key: tens, MaxDelay: 3 * time.Second}, func(t *testing.T, r *rig) {
		r.open()
		r.submit(t.Context(), 10)
		time.Sleep(time.Second)
		r.submit(t.Context(), 20, 30, 31, 11)
		r.wantBatches()
		r.submit(t.Context(), 32)
		r.wantBatches([]int{30, 31, 32})
		time.Sleep(2 * time.Second)
		r.wantBatches([]int{30, 31, 32}, []int{10, 11})
		time.Sleep(time.Second)
		r.wantBatches([]int{30, 31, 32}, []int{10, 11}, []int{20})
	})
}

func TestWhatAFullBatchLeavesWaitsOutItsDelay(t *testing.T) {
	withRig(t, config{MaxSize: 2, MaxDelay: time.Second}, func(t *testing.T, r *rig) {
		r.submit(t.Context(), 1, 2, 3, 4, 5)
		r.open()
		r.wantBatches([]int{1, 2}, []int{3, 4})
		time.Sleep(time.Second)
		r.wantBatches([]int{1, 2}, []int{3, 4}, []int{5})
	})
}

// Each item has a key of its own, so strict turns would all come just too late.
func TestOverloadWithManyKeysStillAnswersInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const batchTime, capacity = 3 * time.Millisecond, 300
		b := start(t, config{MaxSize: 4, Key: func(in int) any { return in }}, func(ctx context.Context, b *ints) error {
			time.Sleep(batchTime)
			return doubleAll(ctx, b)
		})
		var futures []*future.Future[int]
		for i := range 3 * capacity {
			ctx, cancel := context.WithTimeout(t.Context(), 10*batchTime)
			defer cancel()
			futures = append(futures, b.Submit(ctx, i))
			time.Sleep(batchTime / 3)
		}
		answered := len(slices.DeleteFunc(futures, func(f *future.Future[int]) bool { return errOf(f) != nil }))
		if answered < capacity*9/10 {
			t.Errorf("%d were answered, with the capacity for %d; %+v", answered, capacity, b.Stats())
		}
	})
}

func TestAnIdleKeyIsForgotten(t *testing.T) {
	var keys []weak.Pointer[[64]byte]
	b := start(t, config{MaxSize: 1, Key: func(int) any {
		key := new([64]byte)
		keys = append(keys, weak.Make(key))
		return key
	}}, doubleAll)
	for i := range 100 {
		wantResult(t, b.Submit(t.Context(), i), 2*i)
	}
	b.Close()
	runtime.GC()
	if i := slices.IndexFunc(keys, func(key weak.Pointer[[64]byte]) bool { return key.Value() != nil }); i >= 0 {
		t.Errorf("key %d is still held", i)
	}
	runtime.KeepAlive(b)
}

func TestAKeyThatCannotBeComparedIsRefused(t *testing.T) {
	keys := []any{[]int{1}, math.NaN(), struct{ tag any }{map[int]int{}}, nil}
	b := start(t, config{MaxSize: 1, Key: func(in int) any { return keys[in] }}, doubleAll)
	for in := range 3 {
		testdev.WantError(t, testdev.ErrOf(b.Run(t.Context(), in)), devctx.ErrInvalid, "key")
	}
	wantResult(t, b.Submit(t.Context(), 3), 6)
}
