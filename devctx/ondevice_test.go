package devctx_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestTimeOnTheDeviceLeavesOutTheWaitForOtherOps(t *testing.T) {
	const length, apart = 40 * time.Millisecond, 10 * time.Millisecond
	var events []devctx.Event
	dev := testdev.Open(t, testdev.Name(), devctx.WithPolicy(devctx.Single), devctx.WithBacklog(time.Hour),
		devctx.WithObserver(func(e devctx.Event) { events = append(events, e) }))
	if !dev.Supports(devctx.Timing) {
		t.Skip("the device cannot time ops")
	}
	module := testdev.Must(ops.Load(t.Context(), dev, testdev.Source()))(t)
	delay := testdev.Must(module.Kernel("delay"))(t).Launch(ops.Grid1D(1, 1), uint64(length))
	began := time.Now()
	for range 4 {
		delay.Submit(t.Context(), dev)
		time.Sleep(apart) // at least the time between samples
	}
	ok(t, dev.WaitIdle(t.Context()))
	wall := time.Since(began)
	module.Close()
	ok(t, dev.Close())

	var sum time.Duration
	for _, e := range events {
		if sum += e.OnDevice; e.OnDevice < length*9/10 {
			t.Errorf("a kernel of %v took %v", length, e.OnDevice)
		}
	}
	if len(events) != 4 || sum > wall {
		t.Errorf("%d ops on one lane took %v of %v", len(events), sum, wall)
	}
}

func TestOnlyASampleOfOpsIsTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var times []time.Duration
		dev, _ := gputest.Open(t, devctx.WithObserver(func(e devctx.Event) { times = append(times, e.OnDevice) }))
		const length, count = 100 * time.Microsecond, 1000
		nap := ops.Raw("nap", func(*ops.Session) (ops.Void, error) {
			time.Sleep(length)
			return ops.Void{}, nil
		})
		began := time.Now()
		for range count {
			testdev.Must(nap.Run(t.Context(), dev))(t)
		}
		most := 1 + int(time.Since(began)/(2*time.Millisecond))
		ok(t, dev.Close())

		timed := 0
		for _, took := range times {
			if took == length {
				timed++
			} else if took != 0 {
				t.Errorf("an op of %v took %v", length, took)
			}
		}
		if timed < most/2 || timed > most {
			t.Errorf("%d of %d ops were timed, want nearly %d", timed, count, most)
		}
	})
}
