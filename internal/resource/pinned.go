package resource

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A PinnedHolder keeps pinned memory from Pin that it can do without.
type PinnedHolder interface{ DrainIdle() []*driver.Memory }

// Pin gets pinned memory for staging, if need be by giving back that of freed host buffers.
// That waits for running kernels, so a NonBlocking call leaves it to a goroutine, and the
// error is ErrBusy. The caller counts as an activity of the device.
func (s *Store) Pin(size int, blocking driver.Blocking) (*driver.Memory, error) {
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	if blocking == driver.MayBlock {
		return s.pinOrGiveBack(s.hostAllocator(size), s.pinned.drain)
	}
	mem, err := s.pinOrGiveBack(s.hostAllocator(size))
	if !errors.Is(err, driver.ErrOutOfMemory) || s.pinned.isEmpty() {
		return mem, err
	}
	s.Domain.Active.Enter()
	go func() {
		defer s.Domain.Active.Leave()
		s.pinMu.Lock()
		defer s.pinMu.Unlock()
		s.unpinSpare(s.pinned.drain())
	}()
	return nil, driver.ErrBusy
}

// pinMakingRoom gets pinned memory for a host buffer, for which idle staging makes way too.
func (s *Store) pinMakingRoom(pin func() (*driver.Memory, error)) (*driver.Memory, error) {
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	return s.pinOrGiveBack(pin, s.pinned.drain, s.Staging.DrainIdle)
}

func (s *Store) hostAllocator(size int) func() (*driver.Memory, error) {
	return func() (*driver.Memory, error) { return s.Domain.Driver.AllocHost(size) }
}

// pinOrGiveBack tries pin, and while pinned memory is short, again after unpinning each kind
// of spare. The caller holds pinMu, so nobody else finds the spares gone but still pinned.
func (s *Store) pinOrGiveBack(pin func() (*driver.Memory, error), spares ...func() []*driver.Memory) (mem *driver.Memory, _ error) {
	try := func() (err error) {
		if mem, err = pin(); err == nil {
			s.pinnedBytes.Add(int64(mem.Size))
		}
		return err
	}
	err := s.Domain.Call(try)
	for _, drain := range spares {
		if !errors.Is(err, driver.ErrOutOfMemory) {
			break
		}
		if spare := drain(); len(spare) > 0 {
			s.unpinSpare(spare)
			err = s.Domain.Call(try)
		}
	}
	return mem, err
}

func (s *Store) unpinSpare(spare []*driver.Memory) { s.logSpare(s.Unpin(spare)) }

func (s *Store) freePinned(mem *driver.Memory) error {
	s.pinnedBytes.Add(-int64(mem.Size))
	return s.Domain.Driver.Free(mem)
}

// Unpin undoes Pin.
func (s *Store) Unpin(memories []*driver.Memory) error {
	var errs []error
	for _, mem := range memories {
		errs = append(errs, s.Domain.GiveBack(func() error { return s.freePinned(mem) }))
	}
	return errors.Join(errs...)
}

// takePinned gets a block of at least size bytes, which putPinned takes back.
func (s *Store) takePinned(size int) (*driver.Memory, error) {
	if mem := s.pinned.take(size); mem != nil {
		return mem, nil
	}
	s.pinMu.Lock()
	defer s.pinMu.Unlock()
	// Unpinning waits for running kernels, and one that takes a signal may be waiting for the caller.
	if s.gpuIsIdle() || s.held.count[SignalWord].Load() == 0 {
		s.unpinSpare(s.pinned.evictFor(size))
	}
	mem, err := s.pinOrGiveBack(s.hostAllocator(sizeClass(size)), s.pinned.drain, s.Staging.DrainIdle)
	if exact := roundUp(size, pageShift); errors.Is(err, driver.ErrOutOfMemory) && exact < sizeClass(size) {
		mem, err = s.pinOrGiveBack(s.hostAllocator(exact))
	}
	if err != nil {
		return nil, fmt.Errorf("%d pinned bytes: %w", size, err)
	}
	s.pinned.lend(mem, size)
	return mem, nil
}

func (s *Store) putPinned(mem *driver.Memory, size int) {
	s.pinned.put(mem, size)
	s.sweeper.alarm.set()
}
