package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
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
// futures fail and everything not yet freed is leaked, since work may still use
// it. Only the call that began the closing reports errors from freeing.
func (d *Device) Shutdown(ctx context.Context) error {
	if d == nil || d.drv == nil {
		return nil
	}
	if err := d.mayWait(ctx); err != nil {
		return err
	}
	c := &d.closing
	first := false
	c.once.Do(func() {
		first = true
		d.refuseWork(fmt.Errorf("%s is %w", d, driver.ErrClosed))
		// An idle device closes cleanly even if ctx has already ended.
		idle := d.active.count.Load() == 0
		go d.windDown()
		if idle && ctx.Err() != nil {
			ctx = context.WithoutCancel(ctx)
		}
	})
	if !first && (isClosed(c.done) || c.abandon.Err() != nil) {
		return nil
	}

	select {
	case <-c.done:
	case <-c.abandon.Done():
	case <-ctx.Done():
		if isClosed(c.done) {
			break
		}
		cause := promise.ContextError(ctx)
		c.abandonWith(fmt.Errorf("shut down %s: what was in use is leaked: %w", d, cause))
		d.failWork(fmt.Errorf("%s is %w: Shutdown gave up waiting for its work", d, driver.ErrClosed))
		d.log.Warn("shutdown timed out; leaking what is in use", "cause", cause)
	}
	if c.abandon.Err() != nil {
		return context.Cause(c.abandon)
	}
	if first {
		return c.err
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// refuseWork wakes everything that waits to be admitted.
func (d *Device) refuseWork(err error) {
	d.stopWith(err)
	d.staging.Stop(err)
	for _, l := range d.lanes.list() {
		l.refuseAll(err)
	}
}

// failWork also fails the work in flight.
func (d *Device) failWork(err error) {
	if !d.failure.CompareAndSwap(nil, &err) {
		return
	}
	d.refuseWork(err)
	for _, l := range d.lanes.list() {
		l.watch.Fail()
	}
}

// windDown has its own goroutine because freeing can stall behind any kernel on
// the GPU, and Shutdown must keep its deadline all the same.
func (d *Device) windDown() {
	defer close(d.closing.done)
	drained := d.drain()
	d.live.seal()
	drained = drained && d.drain() // frees that began before the seal
	for _, l := range d.lanes.list() {
		l.relays.replace(nil)
	}
	d.gpu.leave(d)
	d.reactor.Release()
	d.observer.stop()
	if !drained {
		return
	}
	if err := d.freeEverything(); err != nil && d.failed() == nil {
		d.closing.err = fmt.Errorf("close %s: %w", d, err)
	}
	d.log.Info("device closed")
}

func (d *Device) drain() bool {
	select {
	case <-d.active.whenIdle():
	case <-d.closing.abandon.Done():
	}
	// Giving up empties the gate too, but the work runs on.
	return d.closing.abandon.Err() == nil
}

// freeEverything destroys streams before memory: on a lost device, that is what
// stops the work.
func (d *Device) freeEverything() error {
	var errs []error
	for _, l := range d.lanes.list() {
		errs = append(errs, d.release(l.destroy))
	}
	for _, res := range d.live.takeUnpinned() {
		errs = append(errs, res.dispose())
	}
	errs = append(errs, d.unpin(append(d.staging.Drain(), d.pinned.drain()...)))
	return errors.Join(append(errs, d.closeDriverIfUnused())...)
}

// release is call for giving things back, which is tried even if the device
// cannot be made current.
func (d *Device) release(calls func() error) error {
	previous, err := d.enter()
	if err != nil {
		// Nobody will give this back later, so the device gets a second chance.
		var again error
		if previous, again = d.enter(); again != nil {
			return errors.Join(err, d.checked(calls()))
		}
	}
	defer d.leave(previous)
	return errors.Join(err, d.checked(calls()))
}

// closeDriverIfUnused is called once by Close and once for each resource that a
// lease kept past Close. The last of them closes the provider's device.
func (d *Device) closeDriverIfUnused() error {
	if d.live.survivors.Add(-1) != 0 {
		return nil
	}
	return errors.Join(d.unpin(d.pinned.drain()), d.drv.Close())
}
