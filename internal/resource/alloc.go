package resource

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
)

// maxBytes is far beyond any device, and keeps sums of sizes from overflowing.
const maxBytes = min(1<<48, math.MaxInt/4)

func sizeOf(n int, elem *Element) (int, error) {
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
func (s *Store) Alloc(n int, elem *Element, zeroed bool) (*Buffer, error) {
	if err := s.Domain.Err(); err != nil {
		return nil, err
	}
	return s.alloc(n, elem, zeroed, func(size int) (*Resource, error) {
		if err := s.Domain.Begin(); err != nil {
			return nil, err
		}
		defer s.Domain.Active.Leave()
		return s.allocFresh(size)
	})
}

// AllocForOp is Alloc, unzeroed, for an op that is inside the gate, which a Close under way lets finish.
func (s *Store) AllocForOp(ctx context.Context, mayWait bool, n int, elem *Element) (*Buffer, error) {
	return s.alloc(n, elem, false, func(size int) (*Resource, error) {
		var res *Resource
		fresh := func() (err error) {
			res, err = s.allocFresh(size)
			return err
		}
		if err := s.Domain.Aside(ctx, mayWait, true, fresh, func() { s.releaseUncounted(res) }); err != nil {
			return nil, err
		}
		return res, nil
	})
}

// releaseUncounted drops a buffer that came too late for its caller, who has taken its count back.
func (s *Store) releaseUncounted(res *Resource) {
	s.held.add(DeviceBuffer, res.size, +1)
	res.Release()
}

func (s *Store) alloc(n int, elem *Element, zeroed bool, fresh func(size int) (*Resource, error)) (*Buffer, error) {
	size, err := sizeOf(n, elem)
	if err != nil {
		return nil, err
	}
	if err := s.charge(size); err != nil {
		return nil, err
	}
	res, err := s.reuse(size)
	if res == nil && err == nil {
		res, err = fresh(size)
	}
	if err != nil {
		s.held.add(DeviceBuffer, size, -1)
		// The charge may have kept the head of the line out, unless this is the head.
		if !isFullForNow(err) {
			s.waiting.memoryCameBack()
		}
		return nil, fmt.Errorf("%d bytes on %s: %w", size, s.Domain, err)
	}
	res.Unzeroed.Store(zeroed && size > 0)
	return newBuffer(res, res.Whole(), elem), nil
}

// charge counts a device buffer, unless it would pass the limit.
func (s *Store) charge(size int) error {
	if s.limit == 0 {
		s.held.add(DeviceBuffer, size, +1)
		return nil
	}
	for {
		inUse := s.held.deviceBytes.Load()
		if int64(size) > s.limit-inUse {
			return fullForNow{fmt.Errorf("%w: %d bytes asked for with %d in use, and the limit is %d",
				driver.ErrOutOfMemory, size, inUse, s.limit)}
		}
		if s.held.deviceBytes.CompareAndSwap(inUse, inUse+int64(size)) {
			s.held.count[DeviceBuffer].Add(1)
			return nil
		}
	}
}

// reuse returns a spare buffer, or nil if there is none of the size's class.
func (s *Store) reuse(size int) (*Resource, error) {
	class, _, ok := classOf(max(size, 1))
	if !ok || size == 0 {
		return nil, nil
	}
	res, ok := s.spares.shelf(class).Take()
	if !ok {
		return nil, nil
	}
	if s.recycler != nil {
		if err := s.recycler.Recycle(res.mem); err != nil {
			res.spare.Put(res)
			return nil, s.Domain.Checked(err)
		}
	}
	res.History.Hint.Set(order.Point{}) // the history itself is harmless, as all of it has ended
	res.revive(size)
	return res, nil
}

func (s *Store) allocFresh(size int) (*Resource, error) {
	if size > 0 {
		s.allocMu.Lock()
		defer s.allocMu.Unlock()
		// In a busy process each call to the provider costs its caller a turn in the run queue.
		// Those who have queued behind such calls mostly find that a buffer was freed meanwhile.
		if res, err := s.reuse(size); res != nil || err != nil {
			return res, err
		}
	}
	return s.allocLocked(size)
}

// allocLocked gets memory from the provider. The caller holds allocMu, unless size is 0.
func (s *Store) allocLocked(size int) (*Resource, error) {
	if size == 0 {
		return s.register(DeviceBuffer, 0), nil
	}
	class, blockSize, reusable := classOf(size)
	s.makeRoomFor(blockSize)
	var mem *driver.Memory
	alloc := func() (err error) {
		mem, err = s.Domain.Driver.Alloc(blockSize)
		return err
	}
	err := s.Domain.Call(alloc)
	if errors.Is(err, driver.ErrOutOfMemory) {
		s.freeSpares()
		s.reap()
		err = s.Domain.Call(alloc)
	}
	if err != nil {
		return nil, err
	}
	res := s.register(DeviceBuffer, size)
	s.blocks.Add(1)
	res.mem, res.destroy = mem, func() error {
		defer s.blocks.Add(-1)
		return s.Domain.Driver.Free(mem)
	}
	if reusable {
		res.spare = s.spares.shelf(class)
		s.spares.blockBytes += int64(blockSize)
	}
	return res, nil
}

// AllocHost makes a zeroed pinned buffer of n elements.
func (s *Store) AllocHost(n int, elem *Element) (*Buffer, error) {
	if err := s.Domain.Begin(); err != nil {
		return nil, err
	}
	defer s.Domain.Active.Leave()
	if err := s.Domain.Require(driver.HostBuffers, "host buffers"); err != nil {
		return nil, err
	}
	size, err := sizeOf(n, elem)
	if err != nil {
		return nil, err
	}
	class := sizeClass(size)
	mem := s.pinned.take(class)
	if mem == nil {
		mem, err = s.pinMakingRoom(s.hostAllocator(class))
		if exact := roundUp(size, pageShift); errors.Is(err, driver.ErrOutOfMemory) && exact < class {
			mem, err = s.pinMakingRoom(s.hostAllocator(exact))
		}
		if err != nil {
			return nil, fmt.Errorf("%d pinned bytes: %w", size, err)
		}
	}
	clear(mem.Bytes[:size])
	res := s.track(HostBuffer, size, func() error { return s.freePinned(mem) })
	res.mem, res.host = mem, newHostLock()
	return newBuffer(res, res.Whole(), elem), nil
}
