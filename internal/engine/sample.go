package engine

// This file times a sample of an observed device's ops, between two events on the op's stream.
// The events are made once, and read by the observer's goroutine, so no submitter waits for them.

import (
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
)

const (
	// sampleInterval bounds the cost of sampling: a timed op shares no parcel with others.
	sampleInterval = 2 * time.Millisecond
	// stopwatches is how many timed ops can be in flight or waiting for the observer.
	stopwatches = 16
)

type sampler struct {
	idle chan *stopwatch
	next atomic.Int64 // the reactor's time from which another op may be timed
}

// A stopwatch is the two steps that go around a timed op.
type stopwatch struct {
	steps    [2]plan.Custom
	events   [2]driver.Event
	recorded [2]bool
}

// fill makes the stopwatches. The device's store destroys their events when the device closes.
func (p *sampler) fill(d *Device) error {
	p.next.Store(reactor.Now())
	for range stopwatches {
		w := new(stopwatch)
		for i := range w.events {
			event, err := d.domain.Driver.NewEvent(true)
			if err != nil {
				return err
			}
			d.store.Track(resource.Event, event.Destroy)
			w.events[i] = event
			w.steps[i].Enqueue = func(c *plan.Cursor, _ plan.Output) error {
				w.recorded[i] = d.domain.Checked(c.Stream.Record(event)) == nil
				return nil // a lost sample must not fail the op
			}
		}
		p.idle <- w
	}
	return nil
}

// consider has the op timed if the time for a sample has come and a stopwatch is idle.
func (p *sampler) consider(s *submission) {
	now, next := reactor.Now(), p.next.Load()
	if now < next || len(s.draft.plan.Steps) == 0 || !p.next.CompareAndSwap(next, now+int64(s.dev.cfg.SampleInterval)) {
		return
	}
	select {
	case s.observed.stopwatch = <-p.idle:
		s.draft.plan.Prepend(&s.observed.stopwatch.steps[0])
		s.draft.plan.Append(&s.observed.stopwatch.steps[1])
		s.draft.onlyCommands = false
		s.commands += len(s.observed.stopwatch.steps)
	default:
	}
}

// read is the time of an op that has ended, or 0 if the op did not run whole.
func (w *stopwatch) read(d *Device) (took time.Duration) {
	if w == nil || !w.recorded[0] || !w.recorded[1] || d.domain.Failure() != nil {
		return 0
	}
	err := d.domain.Call(func() (err error) {
		took, err = w.events[1].Since(w.events[0])
		return err
	})
	if err != nil {
		return 0
	}
	return took
}

func (p *sampler) putBack(w *stopwatch) {
	if w != nil {
		w.recorded = [2]bool{}
		p.idle <- w
	}
}
