// Package devctx opens devices and the contexts and streams that ops run on.
//
// An op goes to one of three targets. A [Device] picks one of its own lanes. A
// [Stream] is an ordered lane for any goroutine. A [Context] is a lane pinned to
// one goroutine, with the device current on its thread.
//
// Ops that touch the same buffer take effect in submission order on all three.
package devctx

import (
	"context"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// A Device is an open device. Get one from [Open]; it is safe for concurrent use.
//
// Each Device is its own domain: what is allocated or loaded on one is refused by
// any other, even on the same GPU.
type Device engine.Device

func (d *Device) core() *engine.Device { return (*engine.Device)(d).OrFailed() }

// String is the name that opens the device, such as "cuda:0".
func (d *Device) String() string { return d.core().String() }

// Info describes the device and how it was opened.
func (d *Device) Info() Info {
	info := infoOf(d.core().Domain().Info)
	info.Lanes, info.Reason = d.core().Lanes(), d.core().Config().Reason
	return info
}

// Supports reports whether the device has a feature.
func (d *Device) Supports(f Feature) bool {
	return d.core().Domain().Require(driver.Feature(f), "") == nil
}

// Domain identifies this Device among all that the process has opened.
func (d *Device) Domain() uint64 { return d.core().Domain().ID }

// Done returns a channel that is closed once the device is lost or begins to close.
func (d *Device) Done() <-chan struct{} { return d.core().Domain().Done() }

// Err is nil until Done is closed, and then wraps [ErrDeviceLost] or [ErrClosed].
func (d *Device) Err() error { return spoil.Receive(d.core().Err()) }

// Stats returns the device's counts.
func (d *Device) Stats() Stats { return Stats(d.core().Stats()) }

// WaitIdle waits for a moment when nothing is in flight, cancelled work included,
// and all that was released has been freed. Under steady load there may be none.
func (d *Device) WaitIdle(ctx context.Context) error {
	return spoil.Receive(d.core().Domain().WaitIdle(ctx))
}

// Trim returns spare device memory and the memory of freed host buffers to the system now,
// rather than after a few seconds unused. It can stall every stream on the GPU until running kernels end.
func (d *Device) Trim() error { return wrap("trim", d.core().Store().Trim()) }

// Close refuses new work, wakes blocked submitters, waits for the work in flight,
// and frees everything on the device. Further calls return nil. If the device is lost, Close
// returns [ErrDeviceLost] unless an op, a future or [Device.Err] has already reported that.
func (d *Device) Close() error { return d.Shutdown(context.Background()) }

// Shutdown is Close with a bound. If ctx ends first, it fails the pending futures
// with [ErrClosed], and returns ctx's error. The device's memory is then freed, and
// release functions are called, once the running work has ended.
func (d *Device) Shutdown(ctx context.Context) error { return d.core().Shutdown(ctx) }

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, spoil.Receive(err))
}
