package webgpu

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	// Any buffer can be copied, and bound as storage or as a uniform.
	anyUse = gputypes.BufferUsageCopySrc | gputypes.BufferUsageCopyDst | gputypes.BufferUsageStorage | gputypes.BufferUsageUniform

	// maxAllocBytes is beyond any device, and keeps the library's size arithmetic
	// from overflowing. The library enforces the device's own limit.
	maxAllocBytes = 1 << 46
)

var errNotCoherent = errors.New("host memory is not coherent")

func bufferOf(s driver.Span) hal.Buffer { return s.Mem.Native.(hal.Buffer) }

func (d *device) Alloc(size int) (*driver.Memory, error) {
	if err := d.checkAlloc(size); err != nil {
		return nil, err
	}
	buffer, err := d.hal.CreateBuffer(&hal.BufferDescriptor{Size: uint64(size), Usage: anyUse})
	if err != nil {
		return nil, d.queue.failed(fmt.Sprintf("allocating %d bytes", size), err)
	}
	d.reserved.Add(int64(size))
	return &driver.Memory{Size: size, Native: buffer}, nil
}

// AllocHost returns a buffer that stays mapped. Its memory is coherent, so the
// host and the device see each other's writes without a flush.
func (d *device) AllocHost(size int) (*driver.Memory, error) {
	if err := d.checkAlloc(size); err != nil {
		return nil, err
	}
	// MapRead asks for cached memory, which is quick to read but on some
	// devices is not coherent.
	m, err := d.allocMapped(size, gputypes.BufferUsageMapWrite|gputypes.BufferUsageMapRead)
	if errors.Is(err, errNotCoherent) {
		m, err = d.allocMapped(size, gputypes.BufferUsageMapWrite)
	}
	if err != nil {
		return nil, d.queue.failed(fmt.Sprintf("allocating %d bytes of pinned memory", size), err)
	}
	return m, nil
}

func (d *device) checkAlloc(size int) error {
	if err := d.queue.err(); err != nil {
		return err
	}
	if size > maxAllocBytes {
		return fmt.Errorf("%w: %d bytes is more than a buffer can hold", driver.ErrOutOfMemory, size)
	}
	return nil
}

func (d *device) allocMapped(size int, mapping gputypes.BufferUsage) (*driver.Memory, error) {
	buffer, err := onFixedStack(func() (hal.Buffer, error) {
		return d.hal.CreateBuffer(&hal.BufferDescriptor{Size: uint64(size), Usage: anyUse | mapping})
	})
	if err != nil {
		return nil, err
	}
	mapped, err := d.hal.MapBuffer(buffer, 0, uint64(size))
	if err == nil && !mapped.IsCoherent {
		err = errNotCoherent
	}
	if err != nil {
		d.hal.DestroyBuffer(buffer)
		return nil, err
	}
	return &driver.Memory{Size: size, Bytes: unsafe.Slice((*byte)(mapped.Ptr), size), Pinned: true, Native: buffer}, nil
}

func (d *device) Free(m *driver.Memory) error {
	d.release(m)
	return nil
}

func (d *device) release(m *driver.Memory) {
	d.hal.DestroyBuffer(bufferOf(m.Whole()))
	if !m.Pinned {
		d.reserved.Add(-int64(m.Size))
	}
}

func (d *device) Import(uintptr, int) (*driver.Memory, error) {
	return nil, unsupported("device addresses to import")
}

// Trim drops the spare batches. The library keeps the 64 MiB blocks from which
// it carves small buffers until Close.
func (d *device) Trim() error {
	d.batches.trim()
	return d.queue.err()
}

// Reserved counts live buffers only: the library does not report its blocks.
func (d *device) Reserved() (int64, error) { return d.reserved.Load(), nil }
