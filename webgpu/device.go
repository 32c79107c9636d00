package webgpu

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A device is one Vulkan device. Each open of an adapter makes its own.
type device struct {
	info     driver.Info
	limits   gputypes.Limits
	hal      hal.Device
	queue    *queue
	batches  batchPool
	reserved atomic.Int64

	// groupMu guards bind groups: the library makes their allocator lazily,
	// without a lock.
	groupMu sync.Mutex
}

func openDevice(info driver.Info, adapter hal.ExposedAdapter, cfg driver.Config) (*device, error) {
	limits := adapter.Capabilities.Limits
	opened, err := onFixedStack(func() (hal.OpenDevice, error) { return adapter.Adapter.Open(0, limits) })
	if err != nil {
		return nil, err
	}
	q, err := newQueue(opened, cfg.Callback)
	if err != nil {
		opened.Device.Destroy()
		return nil, err
	}
	if cfg.Callback {
		info.Callback, info.CallbackReason = true, "requested"
	}
	d := &device{info: info, limits: limits, hal: opened.Device, queue: q}
	d.batches.dev = d
	if info.Software {
		if q.guard, err = d.newLoopGuard(); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

func (d *device) Info() driver.Info { return d.info }

// Share is the whole device, as there is one queue.
func (*device) Share(driver.Launch) float64 { return 1 }

// Enter has nothing to do: Vulkan keeps no state in threads.
func (d *device) Enter() (driver.Thread, error) { return 0, nil }

func (d *device) Leave(driver.Thread) {}

// NewStream ignores the priority, because there is one queue.
func (d *device) NewStream(_ int, notify func()) (driver.Stream, error) {
	if err := d.queue.err(); err != nil {
		return nil, err
	}
	return &stream{dev: d, counter: &counter{notify: notify}}, nil
}

func (d *device) NewEvent(timing bool) (driver.Event, error) {
	if timing {
		return nil, unsupported("timing")
	}
	if err := d.queue.err(); err != nil {
		return nil, err
	}
	return event{}, nil
}

func (d *device) Close() error {
	d.queue.close()
	d.batches.trim()
	if guard := d.queue.guard; guard != nil {
		d.release(guard.memory)
	}
	d.hal.Destroy()
	return nil
}

// An event holds nothing: see stream.Wait.
type event struct{}

func (event) Since(driver.Event) (time.Duration, error) { return 0, unsupported("timing") }

func (event) Destroy() error { return nil }
