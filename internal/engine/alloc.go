package engine

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// maxBytes is far beyond any device, and keeps sums of sizes from overflowing.
const maxBytes = min(1<<48, math.MaxInt/4)

func sizeOf(n int, elem Element) (int, error) {
	switch {
	case elem.err != nil:
		return 0, elem.err
	case n < 0:
		return 0, fmt.Errorf("%w: negative length %d", driver.ErrInvalid, n)
	case n > maxBytes/elem.size:
		return 0, fmt.Errorf("%w: %d elements of %d bytes", driver.ErrOutOfMemory, n, elem.size)
	}
	return n * elem.size, nil
}

// Alloc makes a device buffer of n elements.
func (d *Device) Alloc(n int, elem Element, zeroed bool) (*Buffer, error) {
	if err := d.begin(); err != nil {
		return nil, err
	}
	defer d.active.leave()
	return d.alloc(n, elem, zeroed)
}

// alloc is Alloc for work already admitted, which a Close under way lets finish.
func (d *Device) alloc(n int, elem Element, zeroed bool) (*Buffer, error) {
	size, err := sizeOf(n, elem)
	if err != nil {
		return nil, err
	}
	res, err := d.register(deviceBuffer, size)
	if err != nil {
		return nil, err
	}
	if size > 0 {
		if res.mem, err = d.allocDevice(size); err != nil {
			res.release()
			return nil, fmt.Errorf("%d bytes on %s: %w", size, d, err)
		}
		res.destroy = func() error { return d.drv.Free(res.mem) }
		res.unzeroed.Store(zeroed)
	}
	return newBuffer(res, res.whole(), elem), nil
}

func (r *Resource) whole() driver.Span { return driver.Span{Mem: r.mem, Len: r.size} }

func (d *Device) allocDevice(size int) (mem *driver.Memory, err error) {
	d.allocMu.Lock()
	defer d.allocMu.Unlock()
	alloc := func() error {
		mem, err = d.drv.Alloc(size)
		return err
	}
	if err = d.call(alloc); errors.Is(err, driver.ErrOutOfMemory) {
		d.reap()
		err = d.call(alloc)
	}
	return mem, err
}

// AllocHost makes a zeroed pinned buffer of n elements.
func (d *Device) AllocHost(n int, elem Element) (*Buffer, error) {
	if err := d.begin(); err != nil {
		return nil, err
	}
	defer d.active.leave()
	if err := d.Require(driver.HostBuffers, "host buffers"); err != nil {
		return nil, err
	}
	size, err := sizeOf(n, elem)
	if err != nil {
		return nil, err
	}
	class := sizeClass(size)
	mem := d.pinned.take(class)
	if mem == nil {
		if mem, err = d.pin(class); err != nil {
			return nil, fmt.Errorf("%d pinned bytes: %w", size, err)
		}
	}
	clear(mem.Bytes[:size])
	res, _ := d.register(hostBuffer, size)
	res.mem, res.host = mem, newHostLock()
	res.destroy = func() error { return d.freePinned(mem) }
	return newBuffer(res, res.whole(), elem), nil
}

// Import wraps n elements of device memory that someone else allocated.
func (d *Device) Import(addr uintptr, n int, elem Element, release func()) (*Buffer, error) {
	var buf *Buffer
	err := d.do(func() error {
		if err := d.Require(driver.ForeignMemory, "foreign memory"); err != nil {
			return err
		}
		size, err := sizeOf(n, elem)
		if err != nil {
			return err
		}
		if addr == 0 || size == 0 || addr%uintptr(elem.typ.Align()) != 0 {
			return fmt.Errorf("%w: %d elements of %s at %#x: need at least one, at an aligned address",
				driver.ErrInvalid, n, elem.typ, addr)
		}
		mem, err := d.drv.Import(addr, size)
		if err != nil {
			return err
		}
		res, _ := d.register(importedBuffer, size)
		res.mem = mem
		if release != nil {
			res.destroy = func() error { return promise.Guard(func() error { release(); return nil }) }
		}
		buf = newBuffer(res, res.whole(), elem)
		return nil
	})
	return buf, err
}

// Trim gives spare device and pinned memory back to the system.
func (d *Device) Trim() error {
	return d.do(func() error {
		d.reap()
		return errors.Join(d.drv.Trim(), d.unpin(d.pinned.drain()))
	})
}

func (d *Device) pin(size int) (mem *driver.Memory, err error) {
	d.pinMu.Lock()
	defer d.pinMu.Unlock()
	err = d.call(func() error {
		if mem, err = d.drv.AllocHost(size); err == nil {
			d.totals.pinnedBytes.Add(int64(mem.Size))
		}
		return err
	})
	return mem, err
}

func (d *Device) freePinned(mem *driver.Memory) error {
	d.totals.pinnedBytes.Add(-int64(mem.Size))
	return d.drv.Free(mem)
}

func (d *Device) unpin(memories []*driver.Memory) error {
	var errs []error
	for _, mem := range memories {
		errs = append(errs, d.release(func() error { return d.freePinned(mem) }))
	}
	return errors.Join(errs...)
}

// A pinnedCache keeps the memory of freed host buffers, because unpinning stalls
// every stream.
type pinnedCache struct {
	mu    sync.Mutex
	spare map[int][]*driver.Memory // mu; by size class
}

// sizeClass rounds up by at most a quarter, and to at least a page.
func sizeClass(size int) int {
	step := 1 << max(bits.Len(uint(size))-3, 12)
	return (max(size, 1) + step - 1) / step * step
}

func (c *pinnedCache) take(class int) *driver.Memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	spare := c.spare[class]
	if len(spare) == 0 {
		return nil
	}
	c.spare[class] = spare[:len(spare)-1]
	return spare[len(spare)-1]
}

func (c *pinnedCache) put(mem *driver.Memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spare == nil {
		c.spare = map[int][]*driver.Memory{}
	}
	c.spare[mem.Size] = append(c.spare[mem.Size], mem)
}

func (c *pinnedCache) drain() (all []*driver.Memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, spare := range c.spare {
		all = append(all, spare...)
	}
	c.spare = nil
	return all
}
