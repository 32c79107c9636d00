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
	// Even taking a spare buffer is an activity, or Close could free the buffer meanwhile.
	try := func() (*Buffer, error) {
		if err := s.Domain.Begin(); err != nil {
			return nil, err
		}
		defer s.Domain.Active.Leave()
		return s.alloc(n, elem, zeroed, s.allocFresh)
	}
	collected := s.collected.Load()
	b, err := try()
	if s.mayBeDropped(err) && s.collectDropped(collected) {
		return try()
	}
	return b, err
}

// mayBeDropped reports whether buffers that were dropped without Free could be why an allocation failed.
func (s *Store) mayBeDropped(err error) bool {
	return errors.Is(err, driver.ErrOutOfMemory) && s.held.deviceBytes.Load() > 0
}

// AllocForOp is Alloc, unzeroed, for an op that counts as an activity of the device, which a Close under way lets finish.
func (s *Store) AllocForOp(ctx context.Context, blocking driver.Blocking, n int, elem *Element) (*Buffer, error) {
	fresh := func(size int) (*Resource, error) {
		var res *Resource
		calls := func() (err error) {
			res, err = s.allocFresh(size)
			return err
		}
		if err := s.Domain.Aside(ctx, blocking, true, calls, func() { s.releaseUncounted(res) }); err != nil {
			return nil, err
		}
		return res, nil
	}
	collected := s.collected.Load()
	b, shortage := s.alloc(n, elem, false, fresh)
	if blocking == driver.NonBlocking || !s.mayBeDropped(shortage) {
		return b, shortage
	}
	collect := func() error {
		if !s.collectDropped(collected) {
			return shortage
		}
		return nil
	}
	if err := s.Domain.Aside(ctx, true, true, collect, func() {}); err != nil {
		return nil, err
	}
	return s.alloc(n, elem, false, fresh)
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
		if err := s.checkLimit(int64(size), inUse+s.libraryBytes.Load()); err != nil {
			return fullForNow{err}
		}
		if s.held.deviceBytes.CompareAndSwap(inUse, inUse+int64(size)) {
			s.held.count[DeviceBuffer].Add(1)
			return nil
		}
	}
}

func (s *Store) checkLimit(size, inUse int64) error {
	if s.limit > 0 && size > s.limit-inUse {
		return fmt.Errorf("%w: %d bytes asked for with %d in use, and the limit is %d", driver.ErrOutOfMemory, size, inUse, s.limit)
	}
	return nil
}

// CountLibrary has the store count at least so many bytes that a library keeps on the device for
// it, until Close. It fails if they would pass the limit.
func (s *Store) CountLibrary(bytes int64) error {
	for {
		counted := s.libraryBytes.Load()
		if counted >= bytes {
			return nil
		}
		if err := s.checkLimit(bytes-counted, counted+s.held.deviceBytes.Load()); err != nil {
			return err
		}
		s.libraryBytes.CompareAndSwap(counted, bytes)
	}
}

// HasLimit reports whether the store's device memory is capped.
func (s *Store) HasLimit() bool { return s.limit > 0 }

// reuse returns a spare buffer, or nil if there is none of the size's class.
func (s *Store) reuse(size int) (*Resource, error) {
	class, blockSize, ok := classOf(max(size, 1))
	if !ok || size == 0 {
		return nil, nil
	}
	res, ok := s.spares.of(class, blockSize).take()
	if !ok {
		return nil, nil
	}
	if s.recycler != nil {
		if err := s.recycler.Recycle(res.mem); err != nil {
			s.putSpare(res)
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
	if err := s.WithRoom(func() error { return s.Domain.Call(alloc) }); err != nil {
		return nil, err
	}
	s.blocks.Add(1)
	s.spares.pooled.lower(int64(blockSize))
	res := s.register(DeviceBuffer, size)
	res.mem, res.destroy = mem, func() error { return s.freeBlock(mem) }
	if reusable {
		res.spare = s.spares.of(class, blockSize)
		s.spares.blockBytes.Add(int64(blockSize))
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
	collected := s.collected.Load()
	mem, err := s.takePinned(size)
	if errors.Is(err, driver.ErrOutOfMemory) && s.held.hostBytes.Load() > 0 && s.collectDropped(collected) {
		mem, err = s.takePinned(size)
	}
	if err != nil {
		return nil, err
	}
	clear(mem.Bytes[:size])
	res := s.track(HostBuffer, size, func() error { return s.freePinned(mem) })
	res.mem, res.host = mem, newHostLock()
	return newBuffer(res, res.Whole(), elem), nil
}
