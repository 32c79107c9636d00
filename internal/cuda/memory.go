package cuda

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

func (d *device) Alloc(size int) (*driver.Memory, error) {
	defer d.api.SetCaptureMode(d.api.Relax())
	addr, err := d.heap.alloc(size)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	return &driver.Memory{Addr: addr, Size: size}, nil
}

// briefPin is the most that is pinned within a few milliseconds. Other threads' calls wait meanwhile.
const briefPin = 4 << 20

func (d *device) AllocHost(size int) (*driver.Memory, error) {
	defer d.api.SetCaptureMode(d.api.Relax())
	if size > briefPin {
		defer d.stall()()
	}
	host, addr, err := d.api.AllocHost(size)
	if err != nil {
		return nil, fmt.Errorf("pinning %d bytes: %w", size, err)
	}
	return &driver.Memory{Addr: addr, Size: size, Bytes: host, Pinned: true}, nil
}

func (d *device) Free(m *driver.Memory) error {
	defer d.api.SetCaptureMode(d.api.Relax())
	if m.Pinned || d.info.FreeStalls {
		defer d.stall()()
	}
	if m.Pinned {
		return d.api.FreeHost(m.Bytes)
	}
	return d.heap.free(m.Addr, m.Size)
}

func (d *device) Trim() error {
	defer d.api.SetCaptureMode(d.api.Relax())
	return d.heap.trim()
}

func (d *device) Spares() *driver.Spares { return d.api.Spares(d.info.Ordinal) }

func (d *device) Reserved() (int64, error) { return d.heap.reserved() }

func (d *device) Unreserved() (int64, error) {
	defer d.api.SetCaptureMode(d.api.Relax())
	return d.api.FreeMemory()
}

func (d *device) Import(addr uintptr, size int) (*driver.Memory, error) {
	var err error
	attribute := func(attr cu.PointerAttribute) (value uintptr) {
		if err == nil {
			value, err = d.api.PointerAttribute(addr, attr)
		}
		return value
	}
	kind, ordinal := attribute(cu.PointerMemoryType), int(int32(attribute(cu.PointerOrdinal)))
	end := attribute(cu.PointerRangeStart) + attribute(cu.PointerRangeSize)
	switch {
	case errors.Is(err, cudaffi.ErrInvalidValue):
		return nil, fmt.Errorf("%w: %#x is not an address that the driver has allocated", driver.ErrInvalid, addr)
	case err != nil:
		return nil, err
	case kind != cu.DeviceMemoryType:
		return nil, fmt.Errorf("%w: %#x is host memory, not device memory", driver.ErrInvalid, addr)
	case ordinal != d.info.Ordinal:
		return nil, fmt.Errorf("%w: %#x %w: it is on GPU %d, not GPU %d", driver.ErrInvalid, addr, driver.ErrForeign, ordinal, d.info.Ordinal)
	case size < 0 || uintptr(size) > end-addr:
		return nil, fmt.Errorf("%w: %d bytes at %#x do not fit the allocation, which ends after %d", driver.ErrInvalid, size, addr, end-addr)
	}
	return &driver.Memory{Addr: addr, Size: size}, nil
}
