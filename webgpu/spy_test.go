package webgpu

import (
	"sync/atomic"
	"time"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"
	"github.com/gogpu/wgpu/hal/vulkan"
)

// A spy wraps a real adapter. It counts objects, and fails the way the library
// does, since nothing can make a Vulkan device fail on request.
type spy struct {
	hal.Adapter
	live atomic.Int64

	progress    atomic.Pointer[uint64] // what PollCompleted claims
	submitError atomic.Pointer[error]
	lost        atomic.Bool
	incoherent  atomic.Bool // cached host memory is not coherent
}

func (s *spy) Open(f gputypes.Features, l gputypes.Limits) (hal.OpenDevice, error) {
	opened, err := s.Adapter.Open(f, l)
	return hal.OpenDevice{Device: &spyDevice{Device: opened.Device, spy: s}, Queue: spyQueue{opened.Queue, s}}, err
}

func (s *spy) made(err error) {
	if err == nil {
		s.live.Add(1)
	}
}

func (s *spy) destroyed(r hal.Resource) {
	if r != nil {
		s.live.Add(-1)
	}
}

type spyQueue struct {
	hal.Queue
	spy *spy
}

func (q spyQueue) Submit(commands []hal.CommandBuffer) (uint64, error) {
	if err := q.spy.submitError.Load(); err != nil {
		return 0, *err
	}
	return q.Queue.Submit(commands)
}

func (q spyQueue) PollCompleted() uint64 {
	if claim := q.spy.progress.Load(); claim != nil {
		return *claim
	}
	return q.Queue.PollCompleted()
}

type spyDevice struct {
	hal.Device
	spy    *spy
	cached atomic.Bool // of the last buffer made
}

func (d *spyDevice) Wait(f hal.Fence, value uint64, timeout time.Duration) (bool, error) {
	if d.spy.lost.Load() {
		return false, hal.ErrDeviceLost
	}
	return d.Device.Wait(f, value, timeout)
}

func (d *spyDevice) MapBuffer(b hal.Buffer, offset, size uint64) (hal.BufferMapping, error) {
	mapping, err := d.Device.MapBuffer(b, offset, size)
	if d.spy.incoherent.Load() && d.cached.Load() {
		mapping.IsCoherent = false
	}
	return mapping, err
}

func (d *spyDevice) CreateBuffer(desc *hal.BufferDescriptor) (hal.Buffer, error) {
	d.cached.Store(desc.Usage&gputypes.BufferUsageMapRead != 0)
	r, err := d.Device.CreateBuffer(desc)
	d.spy.made(err)
	return r, err
}

func (d *spyDevice) DestroyBuffer(r hal.Buffer) {
	d.spy.destroyed(r)
	d.Device.DestroyBuffer(r)
}

func (d *spyDevice) CreateBindGroup(desc *hal.BindGroupDescriptor) (hal.BindGroup, error) {
	r, err := d.Device.CreateBindGroup(desc)
	d.spy.made(err)
	return r, err
}

func (d *spyDevice) DestroyBindGroup(r hal.BindGroup) {
	d.spy.destroyed(r)
	d.Device.DestroyBindGroup(r)
}

func (d *spyDevice) CreateComputePipeline(desc *hal.ComputePipelineDescriptor) (hal.ComputePipeline, error) {
	r, err := d.Device.CreateComputePipeline(desc)
	d.spy.made(err)
	return r, err
}

func (d *spyDevice) DestroyComputePipeline(r hal.ComputePipeline) {
	d.spy.destroyed(r)
	d.Device.DestroyComputePipeline(r)
}

func (d *spyDevice) CreateCommandEncoder(desc *hal.CommandEncoderDescriptor) (hal.CommandEncoder, error) {
	r, err := d.Device.CreateCommandEncoder(desc)
	if err != nil {
		return nil, err
	}
	d.spy.made(nil)
	return spyEncoder{r.(*vulkan.CommandEncoder), d.spy}, nil
}

type spyEncoder struct {
	*vulkan.CommandEncoder
	spy *spy
}

func (e spyEncoder) Destroy() {
	e.spy.destroyed(e.CommandEncoder)
	e.CommandEncoder.Destroy()
}
