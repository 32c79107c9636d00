package engine

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// Event is documented on devctx.Event.
type Event struct {
	Op                         string
	Lane                       int
	Submitted, Enqueued, Ended time.Time
	Outcome                    Outcome
	Err                        error
	Fused                      bool
	OnDevice                   time.Duration
}

// An Observer is one listener to a device's ops. Only Observe is required.
type Observer struct {
	// Keep is called as an op is submitted, and its result is given to Observe. The context
	// itself is not kept, or a slow observer would keep thousands of requests alive.
	Keep    func(context.Context) any
	Observe func(e Event, kept any)
	// Opened is called before the first op. It returns what to call after the last event.
	Opened func(*Device) (closed func())
}

// kept lists the results of the observers' Keep functions, in their order.
type kept struct {
	value any
	next  *kept
}

// observerBacklog is how far the observer may fall behind before events are dropped.
const observerBacklog = 16384

// A rawEvent holds the op's name rather than the op, which would keep its slices alive.
type rawEvent struct {
	op                         string
	err                        error
	kept                       *kept
	submitted, enqueued, ended int64
	stopwatch                  *stopwatch
	lane                       int32
	outcome                    Outcome
	fused                      bool
}

// An observer calls the device's Observers from a goroutine of its own.
type observer struct {
	dev *Device
	// hooks is nil once stopped. A hook may reach a handle, whose cleanup reaches the
	// device, and a closed device must be collectable.
	hooks   atomic.Pointer[hooks]
	sampler sampler
	events  chan rawEvent
	quit    chan struct{}
	stopped chan struct{}
}

type hooks struct {
	observers []Observer
	closed    []func()
}

func startObserver(d *Device) *observer {
	if len(d.cfg.Observers) == 0 {
		return nil
	}
	o := &observer{
		dev: d, events: make(chan rawEvent, observerBacklog),
		quit: make(chan struct{}), stopped: make(chan struct{}),
	}
	o.sampler.idle = make(chan *stopwatch, stopwatches)
	o.hooks.Store(&hooks{observers: d.cfg.Observers})
	d.cfg.Observers = nil
	go o.run()
	return o
}

// opened follows a successful Open.
func (o *observer) opened() {
	if o == nil {
		return
	}
	if dom := o.dev.domain; dom.Require(driver.Timing, "timing events") == nil {
		if err := dom.Call(func() error { return o.sampler.fill(o.dev) }); err != nil {
			dom.Log.Warn("few or no ops will be timed", "error", err)
		}
	}
	h := o.hooks.Load()
	for _, each := range h.observers {
		if each.Opened != nil {
			h.closed = append(h.closed, each.Opened(o.dev))
		}
	}
}

// keep runs on the submitter's goroutine. A Keep that panics gives nil, and the op goes on.
func (o *observer) keep(ctx context.Context) (first *kept) {
	if o == nil || ctx == nil {
		return nil
	}
	h := o.hooks.Load()
	if h == nil {
		return nil
	}
	for _, each := range slices.Backward(h.observers) {
		if each.Keep != nil {
			first = &kept{next: first}
			promise.Catch(func() { first.value = each.Keep(ctx) }, o.logPanic)
		}
	}
	return first
}

func (o *observer) logPanic(err error) { o.dev.domain.Log.Error("the observer panicked", "error", err) }

func (o *observer) report(e rawEvent) {
	if !isClosed(o.stopped) {
		select {
		case o.events <- e:
			return
		default:
		}
	}
	o.sampler.putBack(e.stopwatch)
	o.dev.totals.eventsDropped.Add(1)
}

// run starts again on a new goroutine if a hook panics or ends this one.
func (o *observer) run() {
	promise.Catch(o.deliverAll, func(err error) {
		o.logPanic(err)
		go o.run()
	})
}

func (o *observer) deliverAll() {
	for {
		select {
		case e := <-o.events:
			o.deliver(e)
		case <-o.quit:
			for range len(o.events) {
				o.deliver(<-o.events)
			}
			close(o.stopped)
			return
		}
	}
}

func (o *observer) deliver(raw rawEvent) {
	e := Event{
		Op: raw.op, Lane: int(raw.lane), Outcome: raw.outcome, Fused: raw.fused,
		Submitted: reactor.Time(raw.submitted), Ended: reactor.Time(raw.ended),
	}
	if raw.enqueued != 0 {
		e.Enqueued = reactor.Time(raw.enqueued)
	}
	if raw.outcome == Failed {
		e.Err = raw.err
	} else {
		e.OnDevice = raw.stopwatch.read(o.dev)
	}
	o.sampler.putBack(raw.stopwatch)
	rest := raw.kept
	for _, each := range o.hooks.Load().observers {
		var value any
		if each.Keep != nil && rest != nil {
			value, rest = rest.value, rest.next
		}
		each.Observe(e, value)
	}
}

// stop returns once the backlog has been delivered.
func (o *observer) stop() {
	if o == nil {
		return
	}
	close(o.quit)
	<-o.stopped
	for _, closed := range o.hooks.Swap(nil).closed {
		closed()
	}
}

func (s *submission) event(outcome Outcome) rawEvent {
	e := rawEvent{
		op: s.observed.name, kept: s.observed.kept, stopwatch: s.observed.stopwatch, err: s.err, lane: -1, outcome: outcome, fused: s.fused,
		submitted: s.observed.submittedAt, enqueued: s.entry.Since, ended: reactor.Now(),
	}
	if e.enqueued != 0 {
		e.lane = int32(s.lane.order.ID)
	}
	return e
}

// observed is what a submission keeps only for the observer. It is apart, to keep other devices' pending ops small.
type observed struct {
	name        string
	submittedAt int64
	kept        *kept
	stopwatch   *stopwatch // if the op is timed
}
