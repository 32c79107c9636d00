package cpu

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

var errDeviceClosed = fmt.Errorf("cpu device %w", driver.ErrClosed)

// Device is an open cpu device.
type Device struct {
	info driver.Info
	pool pool
	// inputWritten is nil unless WatchInputs has set it.
	inputWritten func(error)

	// mu guards the state of every stream and event, so that Hold and Fault take
	// effect on all of them at one instant. No kernel, copy or callback runs
	// under it.
	mu sync.Mutex
	// changed is broadcast when a command ends, a hold is released, a stream is
	// destroyed or the device is lost.
	changed sync.Cond
	holds   int                  // mu
	streams map[*stream]struct{} // mu

	fault  atomic.Pointer[error] // written under mu
	closed atomic.Bool           // written under mu
}

func newDevice(info driver.Info) *Device {
	d := &Device{info: info, streams: map[*stream]struct{}{}}
	d.pool.capacity = info.MemoryBytes
	d.changed.L = &d.mu
	return d
}

// Info describes the device.
func (d *Device) Info() driver.Info { return d.info }

// Share lets every stream run at once, since a Go kernel may as well sleep as compute.
func (d *Device) Share(driver.Launch) float64 { return 0 }

// Enter does nothing: no thread has state here.
func (*Device) Enter() (driver.Thread, error) { return 0, nil }

// Leave does nothing.
func (*Device) Leave(driver.Thread) {}

// Hold keeps commands from starting, on every stream, until each hold has been
// released. Those already running finish. release is idempotent.
func (d *Device) Hold() (release func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds++
	return sync.OnceFunc(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.holds--
		d.changed.Broadcast()
	})
}

// Fault loses the device, as a kernel's panic does. No command starts and no
// counter advances afterwards, and calls fail with an error that wraps
// driver.ErrDeviceLost and err. The first fault stands.
func (d *Device) Fault(err error) {
	lost := driver.ErrDeviceLost
	if err != nil {
		lost = fmt.Errorf("%w: %w", lost, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault.CompareAndSwap(nil, &lost)
	d.changed.Broadcast()
}

// lost is the error of the fault, if there has been one.
func (d *Device) lost() error {
	if err := d.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// usable says why the device takes no new work, if it does not.
func (d *Device) usable() error {
	if d.closed.Load() {
		return errDeviceClosed
	}
	return d.lost()
}

// Close destroys any stream that is left and empties the pool.
func (d *Device) Close() error {
	d.mu.Lock()
	d.closed.Store(true)
	streams := slices.Collect(maps.Keys(d.streams))
	d.mu.Unlock()
	for _, s := range streams {
		s.stop()
	}
	return d.Trim()
}
