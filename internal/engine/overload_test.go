package engine_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// offer starts one Run with a deadline of 50 ms at each interval, and counts the answers.
func offer(t *testing.T, on devctx.Target, op ops.Op[ops.Void], n int, interval time.Duration) int {
	var answered atomic.Int32
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			if testdev.ErrOf(op.Run(ctx, on)) == nil {
				answered.Add(1)
			}
		})
		time.Sleep(interval)
	}
	callers.Wait()
	return int(answered.Load())
}

func TestOverloadOfBriefOpsThatShareABuffer(t *testing.T) {
	for _, takes := range []time.Duration{600 * time.Microsecond, 400 * time.Microsecond} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t)
			scratch := testdev.Must(ops.Alloc[uint32](dev, 1))(t)
			defer scratch.Free()
			op := taught(t, dev, takes)(func() { time.Sleep(takes) }).Using(scratch)
			const offered = 1500
			got := offer(t, dev, op, offered, takes/3)
			if got < offered/3*8/10 {
				t.Errorf("%v: %d answers, with room for %d", takes, got, offered/3)
			}
			testdev.Must(0, dev.WaitIdle(t.Context()))(t)
		})
	}
}

// beside runs clients that repeat do, staggered, while measure runs.
func beside(t *testing.T, clients int, stagger time.Duration, do func(context.Context), measure func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			for ctx.Err() == nil {
				do(ctx)
			}
		})
		time.Sleep(stagger)
	}
	measure()
	cancel()
	all.Wait()
}

func TestALightShareBesideOneThatSubmits(t *testing.T) {
	for _, submits := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t)
			const takes = 5 * time.Millisecond
			op := taught(t, dev, takes)(func() { time.Sleep(takes) })
			heavy, light := testdev.Must(dev.NewShare(1))(t), testdev.Must(dev.NewShare(1))(t)
			beside(t, 200, 0, func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
				defer cancel()
				if submits {
					_, _ = op.Submit(ctx, heavy).Await(ctx)
				} else {
					_, _ = op.Run(ctx, heavy)
				}
			}, func() {
				time.Sleep(100 * time.Millisecond)
				got := offer(t, light, op, 50, 10*time.Millisecond)
				if got < 49 {
					t.Errorf("the other tenant submits: %v; %d of 50 answered", submits, got)
				}
			})
			testdev.Must(0, dev.WaitIdle(t.Context()))(t)
		})
	}
}

func TestQuickOpsBesideSlowOnesWithDistantDeadlines(t *testing.T) {
	for _, timed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t)
			const slowTakes = 45 * time.Millisecond
			quick := taught(t, dev, time.Millisecond)(func() { time.Sleep(time.Millisecond) })
			slow := ops.Raw("slow", func(*ops.Session) (ops.Void, error) { time.Sleep(slowTakes); return ops.Void{}, nil })
			for range 4 {
				testdev.Must(slow.Run(t.Context(), dev))(t)
			}
			beside(t, 16, 6*time.Millisecond, func(ctx context.Context) {
				if timed {
					var cancel func()
					ctx, cancel = context.WithTimeout(ctx, 10*time.Second)
					defer cancel()
				}
				_, _ = slow.Run(ctx, dev)
			}, func() {
				got := offer(t, dev, quick, 100, 10*time.Millisecond)
				if got < 98 {
					t.Errorf("the slow ops have deadlines: %v; %d of 100 answered", timed, got)
				}
			})
			testdev.Must(0, dev.WaitIdle(t.Context()))(t)
		})
	}
}

func TestOverloadOfIndependentBriefOps(t *testing.T) {
	const takes = 400 * time.Microsecond
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t, devctx.WithLanes(2))
		op, lanes := taught(t, dev, takes)(func() { time.Sleep(takes) }), dev.Info().Lanes
		offered := 3 * lanes * 400
		got := offer(t, dev, op, offered, takes/time.Duration(3*lanes))
		if got < offered/3*8/10 {
			t.Errorf("%v: %d answers, with room for %d", takes, got, offered/3)
		}
		testdev.Must(0, dev.WaitIdle(t.Context()))(t)
	})
}
