package cuda

import (
	"errors"
	"runtime"
	"sync"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

type device struct {
	api     *cu.API
	gpu     *gpu
	ctx     cu.Context
	info    driver.Info
	heap    heap
	helpers *helpers // or nil

	streams sync.Map // the set of live *stream
}

var (
	_ driver.Device   = (*device)(nil)
	_ driver.Capturer = (*device)(nil)
)

func openDevice(g *gpu, cfg driver.Config) (*device, error) {
	ctx, err := g.api.RetainContext(g.handle)
	if err != nil {
		return nil, err
	}
	d := &device{api: g.api, gpu: g, ctx: ctx, info: g.describe()}
	if err := d.entered(func() error { return d.start(cfg) }); err != nil {
		_ = g.api.ReleaseContext(g.handle) // the first error is the cause
		return nil, err
	}
	return d, nil
}

func (d *device) start(cfg driver.Config) (err error) {
	least, greatest, err := d.api.PriorityRange()
	if err != nil {
		return err
	}
	d.info.MinPriority, d.info.MaxPriority = -least, -greatest // the driver counts downwards

	if err := d.gpu.join(d); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = d.gpu.leave() // the first error is the cause
		}
	}()
	if cfg.Callback {
		d.info.Callback, d.info.CallbackReason = true, "requested"
	} else if err := d.gpu.counters.probe(); isLost(err) {
		return err
	} else if err != nil {
		d.info.Callback, d.info.CallbackReason = true, "streams cannot write flags: "+err.Error()
	}

	d.heap, err = newHeap(d.gpu)
	_, d.info.FreeStalls = d.heap.(*plainHeap)
	return err
}

// entered runs fn with the device current, to open or close it.
func (d *device) entered(fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	previous, err := d.Enter()
	if err != nil {
		return err
	}
	defer d.Leave(previous)
	defer d.api.SetCaptureMode(d.api.Relax())
	defer d.stall()()
	return fn()
}

func (d *device) Traffic() *driver.Traffic { return &d.gpu.traffic }

// stall marks calls that may wait for running kernels, and hold up other threads meanwhile.
func (d *device) stall() (end func()) {
	d.gpu.traffic.BeginStall()
	return d.gpu.traffic.EndStall
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) Enter() (driver.Thread, error) {
	previous, err := d.api.CurrentContext()
	if err == nil && previous != d.ctx {
		err = d.api.SetContext(d.ctx)
	}
	return driver.Thread(previous), err
}

// Leave sets the context even if Enter did not, since user code may have changed it.
func (d *device) Leave(previous driver.Thread) {
	if d.api.SetContext(cu.Context(previous)) != nil {
		// Its owner has destroyed it. No context is better than ours left behind.
		_ = d.api.SetContext(0)
	}
}

func (d *device) Close() error {
	entered := false
	err := d.entered(func() error {
		entered = true
		return errors.Join(d.heap.close(), d.gpu.leave())
	})
	if !entered {
		_ = d.gpu.leave() // its calls fail for want of the context, but the count must fall
	}
	return errors.Join(err, d.api.ReleaseContext(d.gpu.handle))
}
