package plan

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A timer is a timing event in one submission.
type timer struct {
	res   *resource.Resource
	event driver.Event
	start *timer // set on the timer that stops
}

func (t *timer) Value(ctx context.Context) (any, error) {
	if t.start == nil {
		return time.Duration(0), nil
	}
	var elapsed time.Duration
	dom := t.res.Store().Domain
	err := dom.Aside(ctx, true, false, func() error {
		// The op may have let go of the events by now, if ctx has ended.
		for _, res := range []*resource.Resource{t.res, t.start.res} {
			if !res.Retain() {
				return driver.ErrFreed
			}
			defer res.Release()
		}
		return dom.Call(func() (err error) {
			elapsed, err = t.event.Since(t.start.event)
			return err
		})
	}, func() {})
	if err != nil {
		return nil, err
	}
	return elapsed, nil
}

func (t *timer) Release(bool) { t.res.Release() }

func timerStep(place func(*Cursor, *timer)) Op[time.Duration] {
	return New[time.Duration](Custom{
		Name: "timer", Unlisted: true, Commands: 1, Needs: driver.Timing, NeedsFor: "timing events",
		Uncapturable: "it is timed; time the replay instead",
		Start: func(ctx context.Context, s *resource.Store, blocking driver.Blocking) (Output, error) {
			t := new(timer)
			create := func() (err error) {
				if t.event, err = s.Domain.Driver.NewEvent(true); err == nil {
					t.res = s.Track(resource.Event, t.event.Destroy)
				}
				return err
			}
			return t, s.Domain.Aside(ctx, blocking, false, func() error { return s.Domain.Call(create) }, func() { t.res.Release() })
		},
		Enqueue: func(c *Cursor, out Output) error {
			t := out.(*timer)
			place(c, t)
			return c.Stream.Record(t.event)
		},
	})
}

var (
	startTimer = timerStep(func(c *Cursor, t *timer) { c.timers = append(c.timers, t) })
	stopTimer  = timerStep(func(c *Cursor, t *timer) {
		last := len(c.timers) - 1
		t.start, c.timers = c.timers[last], c.timers[:last]
	})
)

// Timed joins op's result with the time that it took on the device.
func Timed[T, R any](op Op[T], join func(T, time.Duration) R) Op[R] {
	if op.node == nil {
		return Op[R]{}
	}
	return Zip(Then(startTimer.node, op), stopTimer, join)
}
