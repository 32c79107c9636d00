package webgpu

import (
	"fmt"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader"
)

// A launch is plain data. Its bind group and uniform are made each time it is
// enqueued, and belong to the batch.
type launch struct {
	kernel *kernel
	blocks [3]int
	args   shader.Args
}

func (k *kernel) Bind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	if grid.Threads != k.code.Workgroup {
		return nil, fmt.Errorf("%w: kernel %s has @workgroup_size %v, but the grid has %v threads in a block",
			driver.ErrInvalid, k.code.Name, k.code.Workgroup, grid.Threads)
	}
	bound, err := k.code.Bind(args, shader.BindingLimits{
		Alignment: int(k.dev.limits.MinStorageBufferOffsetAlignment),
		MaxBytes:  int(k.dev.limits.MaxStorageBufferBindingSize),
	})
	if err != nil {
		return nil, err
	}
	return &launch{kernel: k, blocks: grid.Blocks, args: bound}, nil
}

func (l *launch) encode(b *batch) error {
	group, err := l.bindGroup(b)
	if err != nil {
		return err
	}
	pass := b.encoder.BeginComputePass(nil)
	pass.SetPipeline(l.kernel.pipeline)
	if group != nil {
		pass.SetBindGroup(0, group, nil)
	}
	pass.Dispatch(uint32(l.blocks[0]), uint32(l.blocks[1]), uint32(l.blocks[2]))
	// Dispatch and End add the barriers toward kernels, transfers and the host.
	pass.End()
	return nil
}

// bindGroup returns nil for a kernel without parameters.
func (l *launch) bindGroup(b *batch) (hal.BindGroup, error) {
	code := l.kernel.code
	if len(code.Storage) == 0 && code.Uniform == nil {
		return nil, nil
	}
	entries := make([]gputypes.BindGroupEntry, 0, len(code.Storage)+1)
	for i, s := range code.Storage {
		entries = append(entries, groupEntry(s.Binding, l.args.Buffers[i]))
	}
	if code.Uniform != nil {
		// Devices check the bounds of a uniform 16 bytes at a time.
		span, err := b.reserve(roundUp(len(l.args.Uniform), 16))
		if err != nil {
			return nil, err
		}
		copy(span.Bytes(), l.args.Uniform)
		entries = append(entries, groupEntry(code.Uniform.Binding, span))
	}
	return b.newGroup(&hal.BindGroupDescriptor{Layout: l.kernel.groupLayout, Entries: entries})
}

func groupEntry(binding uint32, s driver.Span) gputypes.BindGroupEntry {
	return gputypes.BindGroupEntry{
		Binding:  binding,
		Resource: gputypes.BufferBinding{Buffer: bufferOf(s).NativeHandle(), Offset: uint64(s.Off), Size: uint64(s.Len)},
	}
}
