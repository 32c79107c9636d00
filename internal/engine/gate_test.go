package engine_test

import (
	"context"
	"errors"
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

// These tests run in a synctest bubble, so their times are exact and cost nothing.

// taught returns a maker of ops that call do, of one kind that the device has seen take so long.
func taught(t *testing.T, dev *devctx.Device, takes time.Duration) func(do func()) ops.Op[ops.Void] {
	op := func(do func()) ops.Op[ops.Void] {
		return ops.Raw("taught", func(*ops.Session) (ops.Void, error) { do(); return ops.Void{}, nil })
	}
	for range 4 {
		testdev.Must(op(func() { time.Sleep(takes) }).Run(t.Context(), dev))(t)
	}
	return op
}

func TestAnOverloadedDeviceKeepsAnswering(t *testing.T) {
	const takes, patience, offered = time.Millisecond, 50 * time.Millisecond, 1500
	for name, submit := range map[string]func(context.Context, ops.Op[ops.Void], *devctx.Device) error{
		"Run": func(ctx context.Context, op ops.Op[ops.Void], dev *devctx.Device) error {
			return testdev.ErrOf(op.Run(ctx, dev))
		},
		"Submit": func(ctx context.Context, op ops.Op[ops.Void], dev *devctx.Device) error {
			return testdev.ErrOf(op.Submit(ctx, dev).Await(context.WithoutCancel(ctx)))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t, devctx.WithPolicy(devctx.Single))
			var ran, answered, notStarted atomic.Uint64
			op := taught(t, dev, takes)(func() { ran.Add(1); time.Sleep(takes) })
			var callers sync.WaitGroup
			for range offered {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					if err := submit(ctx, op, dev); err == nil {
						answered.Add(1)
					} else if errors.Is(err, ops.ErrNotStarted) {
						notStarted.Add(1)
					}
				})
				time.Sleep(takes / 3)
			}
			callers.Wait()
			time.Sleep(3 * takes)
			synctest.Wait()
			s := dev.Stats()
			if answered.Load() < offered/3 || s.InFlight != 0 || ran.Load()+notStarted.Load() != offered ||
				s.Dropped != notStarted.Load() || s.Wasted != ran.Load()-answered.Load() {
				t.Errorf("%s: %d ran, %d were answered and %d not started: %+v", name, ran.Load(), answered.Load(), notStarted.Load(), s)
			}
		})
	}
}

func TestOpsWithDeadlinesRunBesideOneThatNeverEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		op, stop := taught(t, dev, time.Millisecond), make(chan struct{})
		release := sync.OnceFunc(func() { close(stop) })
		defer release()
		endless := start(t.Context(), dev, op(func() { <-stop }))
		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testdev.Must(op(release).Run(ctx, dev))(t)
		if err := <-endless; err != nil {
			t.Error(err)
		}
	})
}

func TestOpsThatWaitForOneAnotherAreNotHeldForEver(t *testing.T) {
	for _, takes := range []time.Duration{time.Millisecond, 10 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			dev, _ := gputest.Open(t)
			var met sync.WaitGroup
			meet := taught(t, dev, takes)(func() { met.Done(); met.Wait() })
			met.Add(dev.Info().Lanes)
			var results []chan error
			for range dev.Info().Lanes {
				results = append(results, start(t.Context(), dev, meet))
			}
			for _, result := range results {
				if err := <-result; err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestLongOpsSpareALaneOnceOthersNeedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		long, lanes := taught(t, dev, 10*time.Millisecond), int32(dev.Info().Lanes)
		runningAtOnce := func(beside func()) int32 {
			var running atomic.Int32
			proceed := make(chan struct{})
			for range lanes {
				long(func() { running.Add(1); <-proceed }).Submit(t.Context(), dev)
			}
			beside()
			synctest.Wait()
			defer func() { close(proceed); testdev.Must(0, dev.WaitIdle(t.Context()))(t) }()
			return running.Load()
		}
		brief := func() { ops.Seq().Submit(t.Context(), dev) }
		if alone, after := runningAtOnce(brief), runningAtOnce(func() {}); alone != lanes || after != lanes-1 {
			t.Errorf("long ops took %d lanes of %d, and %d after a brief op had come beside them", alone, lanes, after)
		}
	})
}

func TestSharesDivideTheDeviceByWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		op := taught(t, dev, 5*time.Millisecond)(func() { time.Sleep(5 * time.Millisecond) })
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		var answers [2]atomic.Int32
		var clients sync.WaitGroup
		for i, on := range []devctx.Target{dev, testdev.Must(dev.NewShare(3))(t)} {
			for range 20 {
				clients.Go(func() {
					for testdev.ErrOf(op.Run(ctx, on)) == nil {
						answers[i].Add(1)
					}
				})
			}
		}
		clients.Wait()
		if ratio := float64(answers[1].Load()) / float64(answers[0].Load()); ratio < 2.7 || ratio > 3.3 {
			t.Errorf("weights of 1 and 3 got %d and %d answers", answers[0].Load(), answers[1].Load())
		}
	})
}

func TestABriefOpPassedOverForADeepQueueRunsOnceThatDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t, devctx.WithPolicy(devctx.Single))
		op, drain := taught(t, dev, 100*time.Microsecond), make(chan struct{})
		for range 60 {
			start(t.Context(), dev, op(func() { <-drain }))
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		result := start(ctx, dev, op(func() {}))
		synctest.Wait()
		held := dev.Stats().Held
		close(drain)
		if err := <-result; err != nil || held != 1 {
			t.Errorf("with %d held, it gives %v", held, err)
		}
	})
}

func TestBusyCountsOverlappingWorkOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		op := ops.Raw("work", func(*ops.Session) (ops.Void, error) { time.Sleep(time.Second); return ops.Void{}, nil })
		for range 2 {
			op.Submit(t.Context(), dev)
		}
		time.Sleep(time.Minute)
		if busy := dev.Stats().Busy.Round(100 * time.Millisecond); busy != time.Second {
			t.Errorf("Busy is %v", busy)
		}
	})
}
