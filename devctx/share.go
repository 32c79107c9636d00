package devctx

import "github.com/gpuasync/gpuasync/internal/engine"

// A Share is a [Target] that gives its ops a part of the device's time, such as a tenant's. They use
// the same buffers and kernels as ops on the Device, and are ordered with those in the same way.
//
// Shares divide the time by their weights only while their ops wait for the device. One that asks
// for less than its part loses nothing to the others, and one that is alone has the whole device.
//
// While a device has any share open, a Submit with a deadline waits its turn as Run does, and a TrySubmit
// with one fails with [ErrBusy] instead. A Submit with no deadline never waits, and so escapes the division.
type Share engine.Share

// NewShare makes a share with a weight from 1 to 10,000. The Device itself and its streams
// together have a weight of 1. An idle share costs nothing.
func (d *Device) NewShare(weight int) (*Share, error) {
	s, err := d.core().NewShare(weight)
	return (*Share)(s), wrap("new share", err)
}

// Close refuses further ops with [ErrClosed]. It does not wait: those submitted still finish.
func (s *Share) Close() error {
	(*engine.Share)(s).Close()
	return nil
}
