package engine

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A timer is a timing event in one submission.
type timer struct {
	res   *Resource
	event driver.Event
	start *timer // set on the timer that stops
}

func (t *timer) value() (any, error) {
	var elapsed time.Duration
	if t.start == nil {
		return elapsed, nil
	}
	err := t.res.dev.call(func() (err error) {
		elapsed, err = t.event.Since(t.start.event)
		return err
	})
	return elapsed, err
}

func (t *timer) release(bool) { t.res.release() }

func timerStep(place func(*Exec, *timer)) Op[time.Duration] {
	return yielding[time.Duration](step{
		name: "timer", commands: 1, needs: driver.Timing, needsFor: "timing events",
		uncapturable: "it is timed; time the replay instead",
		start: func(_ context.Context, d *Device, _ bool) (output, error) {
			t := new(timer)
			err := d.call(func() (err error) {
				t.event, err = d.drv.NewEvent(true)
				return err
			})
			if err == nil {
				t.res = d.track(events, t.event.Destroy)
			}
			return t, err
		},
		enqueue: func(x *Exec, out output) error {
			t := out.(*timer)
			place(x, t)
			return x.lane.stream.Record(t.event)
		},
	})
}

var (
	startTimer = timerStep(func(x *Exec, t *timer) { x.timers = append(x.timers, t) })
	stopTimer  = timerStep(func(x *Exec, t *timer) {
		last := len(x.timers) - 1
		t.start, x.timers = x.timers[last], x.timers[:last]
	})
)

// Timed joins op's result with the time that it took on the device.
func Timed[T, R any](op Op[T], join func(T, time.Duration) R) Op[R] {
	if op.plan == nil || op.plan.err != nil {
		return Op[R]{plan: op.plan}
	}
	timed := Zip(Then(startTimer.plan, op), stopTimer, join)
	timed.plan.label = op.plan.label
	return timed
}
