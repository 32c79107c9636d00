package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/thread"
)

// fullForNow is an ErrOutOfMemory that the release of the store's other buffers may mend.
type fullForNow struct{ error }

func (e fullForNow) Unwrap() error { return e.error }

func isFullForNow(err error) bool {
	_, ok := errors.AsType[fullForNow](err)
	return ok
}

// AllocWait is Alloc, zeroed, that waits its turn for memory which other buffers hold.
func (s *Store) AllocWait(ctx context.Context, n int, elem *Element) (*Buffer, error) {
	if err := s.checkWait(ctx, n, elem); err != nil {
		return nil, err
	}
	size, ticket := n*elem.size, s.waiting.tickets.Add(1)
	var shortage error
	if s.waiting.length.Load() == 0 {
		b, err := s.tryAlloc(ctx, n, elem)
		if err == nil && s.mayFillDevice(size) {
			s.waiting.hold(b.Resource(), thread.GoroutineID(), ticket)
		}
		if !isFullForNow(err) {
			return b, err
		}
		shortage = err
		s.waiting.memoryCameBack() // a line may have formed, and been kept out by this try's charge
	} else if err := s.checkReachable(ctx, size); err != nil {
		return nil, err
	}

	p := s.waiting.join(thread.GoroutineID(), ticket)
	b, err := s.waitInLine(ctx, p, n, elem, shortage)
	if err == nil {
		s.waiting.hold(b.Resource(), p.goroutine, ticket)
	}
	s.waiting.leave(p, err == nil)
	return b, err
}

// mayFillDevice reports whether a few thousand buffers of the size could. Only then is a buffer's
// holder worth the microseconds that it takes to find.
func (s *Store) mayFillDevice(size int) bool {
	return int64(size) >= min(cmp.Or(s.limit, s.Domain.Info.MemoryBytes)>>12, 1<<20)
}

func (s *Store) waitInLine(ctx context.Context, p *place, n int, elem *Element, shortage error) (*Buffer, error) {
	failed := func(err error) error {
		why := "behind other allocations"
		if shortage != nil {
			why = shortage.Error()
		}
		return fmt.Errorf("waiting for memory (%s): %w", why, err)
	}
	for {
		select {
		case <-p.try:
		case err := <-p.refused:
			return nil, failed(err)
		case <-s.Domain.Done():
			return nil, s.Domain.Err()
		case <-ctx.Done():
			return nil, failed(promise.ContextError(ctx))
		}
		b, err := s.tryAlloc(ctx, n, elem)
		if !isFullForNow(err) {
			return b, err
		}
		shortage = err
	}
}

func (s *Store) checkWait(ctx context.Context, n int, elem *Element) error {
	if err := s.Domain.Err(); err != nil {
		return err
	}
	if err := s.Domain.MayWait(ctx); err != nil {
		return err
	}
	switch size, err := sizeOf(n, elem); {
	case err != nil:
		return err
	case s.limit > 0 && int64(size) > s.limit-s.libraryBytes.Load():
		return fmt.Errorf("%w: %d bytes can never fit: the limit is %d, and libraries take %d", driver.ErrOutOfMemory, size, s.limit, s.libraryBytes.Load())
	case ctx.Err() != nil:
		return promise.ContextError(ctx)
	}
	return nil
}

// aside makes provider calls under allocMu, without keeping the caller past ctx.
func (s *Store) aside(ctx context.Context, calls func() error, undo func()) error {
	if err := s.Domain.Begin(); err != nil {
		return err
	}
	defer s.Domain.Active.Leave()
	return s.Domain.Aside(ctx, true, true, func() error {
		s.allocMu.Lock()
		defer s.allocMu.Unlock()
		return calls()
	}, undo)
}

// checkReachable keeps a request that can never fit from waiting for its turn to learn so.
func (s *Store) checkReachable(ctx context.Context, size int) error {
	if int64(size) <= s.held.deviceBytes.Load() {
		return nil
	}
	reachable := func() error { return s.reachable(size) }
	return s.aside(ctx, func() error { return s.WithRoom(reachable) }, func() {})
}

func (s *Store) tryAlloc(ctx context.Context, n int, elem *Element) (*Buffer, error) {
	if err := s.Domain.Begin(); err != nil {
		return nil, err
	}
	defer s.Domain.Active.Leave()
	return s.alloc(n, elem, true, func(size int) (*Resource, error) {
		var res *Resource
		fresh := func() (err error) {
			res, err = s.allocOrForesee(size)
			return err
		}
		if err := s.aside(ctx, fresh, func() { s.releaseUncounted(res) }); err != nil {
			return nil, err
		}
		return res, nil
	})
}

// allocOrForesee is allocLocked that marks a shortage which is worth waiting out.
func (s *Store) allocOrForesee(size int) (*Resource, error) {
	for {
		// Under allocMu, the count can only fall.
		hadBlocks := s.blocks.Load() > 0
		res, err := s.allocLocked(size)
		if !errors.Is(err, driver.ErrOutOfMemory) || !hadBlocks {
			return res, err
		}
		if err := s.reachable(size); err != nil {
			return nil, err
		}
		if s.blocks.Load() > 0 {
			return nil, fullForNow{err}
		}
	}
}

// reachable refuses a size that would not fit if all the store's buffers were freed. The
// caller holds allocMu.
func (s *Store) reachable(size int) error {
	// With these held, no memory is on its way from one of capacity's counts to the other.
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	s.live.reapMu.Lock()
	defer s.live.reapMu.Unlock()
	most, err := s.capacity()
	if errors.Is(err, errors.ErrUnsupported) {
		most, err = s.Domain.Info.MemoryBytes, nil
		if most == 0 {
			return nil
		}
	}
	if err == nil && int64(size) > most {
		return fmt.Errorf("%w: %d bytes can never fit: with every buffer freed there would be room for %d", driver.ErrOutOfMemory, size, most)
	}
	return err
}

// capacity is the device memory that is the store's or nobody's.
func (s *Store) capacity() (bytes int64, err error) {
	err = s.Domain.Call(func() error {
		unreserved, err := driver.Unreserved(s.Domain.Driver)
		if err != nil {
			return err
		}
		reserved, err := s.Domain.Driver.Reserved()
		bytes = unreserved + reserved
		return err
	})
	return bytes, err
}

// FreeMemory is about how many more bytes the store's device buffers could take.
func (s *Store) FreeMemory() (int64, error) {
	if err := s.Domain.Begin(); err != nil {
		return 0, err
	}
	defer s.Domain.Active.Leave()
	s.sweeper.mu.Lock() // a trim moves memory from one of capacity's counts to the other
	defer s.sweeper.mu.Unlock()
	most, err := s.capacity()
	if err != nil {
		return 0, err
	}
	if s.limit > 0 {
		most = min(most, s.limit-s.libraryBytes.Load())
	}
	return max(most-s.held.deviceBytes.Load(), 0), nil
}
