package webgpu

import (
	"fmt"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader"
)

// A launch is plain data. Its bind group and uniform are made when it is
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
	if len(code.Storage) == 0 && code.Uniform == nil && !code.Guarded {
		return nil, nil
	}
	var uniform driver.Span
	if code.Uniform != nil {
		// Devices check the bounds of a uniform 16 bytes at a time.
		var err error
		if uniform, err = b.reserve(roundUp(len(l.args.Uniform), 16)); err != nil {
			return nil, err
		}
		copy(uniform.Bytes(), l.args.Uniform)
	}
	// A first command's uniform is at the start of the scratch that a reset keeps.
	keepable := !b.started && (uniform.Mem == nil || uniform.Mem.Size == scratchBytes && uniform.Mem == b.scratch[0])
	if keepable && b.keptFor == l {
		return b.keptGroup, nil
	}

	entries := make([]gputypes.BindGroupEntry, 0, len(code.Storage)+1)
	for i, s := range code.Storage {
		span := l.args.Buffers[i]
		if span.Mem == nil {
			// WebGPU has no null binding, so zeros stand in.
			var err error
			if span, err = b.reserve(span.Len); err != nil {
				return nil, err
			}
			clear(span.Bytes())
			keepable = false
		}
		entries = append(entries, groupEntry(s.Binding, span))
	}
	if code.Uniform != nil {
		entries = append(entries, groupEntry(code.Uniform.Binding, uniform))
	}
	if code.Guarded {
		entries = append(entries, groupEntry(code.GuardBinding, b.dev.queue.guard.memory.Whole()))
	}
	group, err := b.newGroup(&hal.BindGroupDescriptor{Layout: l.kernel.groupLayout, Entries: entries})
	if err == nil && keepable {
		b.keep(l)
	}
	return group, err
}

func groupEntry(binding uint32, s driver.Span) gputypes.BindGroupEntry {
	return gputypes.BindGroupEntry{
		Binding:  binding,
		Resource: gputypes.BufferBinding{Buffer: bufferOf(s).NativeHandle(), Offset: uint64(s.Off), Size: uint64(s.Len)},
	}
}
