package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

type closing struct {
	once sync.Once
	// abandon ends when a Shutdown runs out of time.
	abandon     context.Context
	abandonWith context.CancelCauseFunc
	done        chan struct{}
	err         error // published by done
}

// Shutdown refuses new work, drains, then frees. If ctx ends first, pending
// futures fail, and the freeing goes on in the background once the work has
// ended. Only the call that began the closing reports errors from freeing,
// and a loss of the device that nobody has been told of.
func (d *Device) Shutdown(ctx context.Context) error {
	if d == nil || d.domain == nil || d.domain.Driver == nil {
		return nil
	}
	c, check := &d.closing, d.domain.MayDrain
	if isClosed(c.done) { // a lease can put a cleanup off until now
		check = d.domain.MayWait
	}
	if err := check(ctx); err != nil {
		return err
	}
	first, idle := false, false
	c.once.Do(func() {
		first = true
		// As causes, these errors spoil the slices of the downloads that they end.
		d.domain.Stop(spoil.NewCause("", fmt.Errorf("%s is %w", d, driver.ErrClosed), nil))
		idle = d.domain.Active.Count() == 0
		go d.windDown()
	})
	defer func() {
		if c.abandon.Err() != nil {
			d.domain.Fail(spoil.NewCause("", fmt.Errorf("%s is %w: Shutdown gave up waiting for its work", d, driver.ErrClosed), nil))
		}
		// Whoever is resolving a future by now is a few steps from the end.
		<-d.futures.WhenIdle()
	}()
	if !first && (isClosed(c.done) || c.abandon.Err() != nil) {
		return nil
	}

	select {
	case <-c.done:
	case <-c.abandon.Done():
	case <-ctx.Done():
		if isClosed(c.done) || (idle && d.closesAllTheSame()) {
			break
		}
		cause := promise.ContextError(ctx)
		c.abandonWith(fmt.Errorf("shut down %s: its memory stays in use until its work ends: %w", d, cause))
		d.domain.Log.Warn("shutdown timed out; memory is freed when the work ends", "cause", cause)
	}
	if c.abandon.Err() != nil {
		return context.Cause(c.abandon)
	}
	if !first {
		return nil
	}
	if loss, ok := errors.AsType[*spoil.Cause](d.domain.Failure()); ok && !loss.Received() {
		return fmt.Errorf("close %s: %w", d, loss)
	}
	return c.err
}

// closesAllTheSame lets an idle device close cleanly under a ctx that has ended, as that of a
// signal has. It waits for the provider's own freeing, but only briefly for anything else.
func (d *Device) closesAllTheSame() bool {
	const others, own = 20 * time.Millisecond, time.Second
	within := func(limit time.Duration, done <-chan struct{}) bool {
		timer := time.NewTimer(limit)
		defer timer.Stop()
		select {
		case <-done:
			return true
		case <-timer.C:
			return false
		}
	}
	if d.observer != nil && !within(others, d.observer.stopped) {
		return false
	}
	if busy, _ := d.domain.Traffic.Load(); busy > 0 { // freeing waits for other devices' kernels
		return within(others, d.closing.done)
	}
	return within(own, d.closing.done)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// windDown has its own goroutine because freeing can stall behind any kernel on
// the GPU, and Shutdown must keep its deadline all the same.
func (d *Device) windDown() {
	defer close(d.closing.done)
	drained := d.drain()
	d.store.Seal()
	drained = drained && d.drain() // frees that began before the seal
	for _, l := range d.lanes.list() {
		l.relays.replace(nil)
	}
	d.domain.Depart()
	d.cfg.Reactor.Release()
	d.observer.stop()
	if !drained {
		d.outlastWork()
	}
	if err := d.freeEverything(); err != nil && d.domain.Failure() == nil {
		d.closing.err = fmt.Errorf("close %s: %w", d, err)
	}
	d.domain.Log.Info("device closed")
}

func (d *Device) drain() bool {
	select {
	case <-d.domain.Active.WhenIdle():
	case <-d.closing.abandon.Done():
	}
	// Giving up ends the activities too, but the work runs on.
	return d.closing.abandon.Err() == nil
}

// outlastWork follows a Shutdown that gave up. Nothing watches the lanes any more, and a
// stream's own wait would spin, so it polls until the work has ended or the GPU is lost.
func (d *Device) outlastWork() {
	<-d.domain.Active.WhenIdle()
	running := func(l *lane) bool {
		counter := l.stream.Counter()
		if counter.Refresh != nil {
			counter.Refresh()
		}
		return counter.Word.Load() < l.placed.Load()
	}
	lanes, lost := d.lanes.list(), false
	for pause := time.Millisecond; !lost && slices.ContainsFunc(lanes, running); pause = min(2*pause, 100*time.Millisecond) {
		time.Sleep(pause)
		_ = d.domain.Call(func() error { // the domain has failed already, so it would hide the cause
			lost = errors.Is(lanes[0].stream.Query(), driver.ErrDeviceLost)
			return nil
		})
	}
}

// Freed is closed once a Shutdown has freed everything, which may be after it gave up waiting.
func (d *Device) Freed() <-chan struct{} { return d.closing.done }

// freeEverything destroys streams before memory: on a lost device, that is what
// stops the work.
func (d *Device) freeEverything() error {
	var errs []error
	for _, l := range d.lanes.list() {
		errs = append(errs, d.domain.GiveBack(l.destroy))
	}
	if l := d.urgent.unlisted; l != nil {
		errs = append(errs, d.domain.GiveBack(l.destroy))
	}
	return errors.Join(append(errs, d.store.Unpin(d.staging.Drain()), d.store.Close())...)
}
