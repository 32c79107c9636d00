package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

var _ driver.Adopter = (*device)(nil)

// An adoptiveStream is a stream whose handle is at times another library's. Its counter and
// its graphs serve one handle after another.
type adoptiveStream struct {
	*stream
	home cu.Stream
	// handover orders one handle after another.
	handover cu.Event
	// mu keeps the handle from changing under the calls that any goroutine may make.
	mu sync.RWMutex
}

func (d *device) NewAdoptiveStream(notify func()) (driver.AdoptiveStream, error) {
	made, err := d.NewStream(0, notify)
	if err != nil {
		return nil, err
	}
	s := &adoptiveStream{stream: made.(*stream)}
	s.home = s.handle
	if s.handover, err = d.api.NewEvent(false); err != nil {
		_ = made.Destroy() // the first error is the cause
		return nil, err
	}
	return s, nil
}

func (s *adoptiveStream) Adopt(handle uintptr, busy bool) error {
	foreign := cu.Stream(handle)
	switch foreign {
	case 0:
		return fmt.Errorf("%w: handle 0 may mean either default stream; the legacy one is %d", driver.ErrInvalid, cu.LegacyStream)
	case cu.PerThreadStream:
		return fmt.Errorf("%w: the per-thread default stream is another stream on each thread", driver.ErrInvalid)
	}
	switch ctx, err := s.api.StreamContext(foreign); {
	case isLost(err):
		return err
	case err != nil:
		return fmt.Errorf("%w: %#x is not a stream: %w", driver.ErrInvalid, handle, err)
	case ctx != s.dev.ctx:
		return fmt.Errorf("%w: stream %#x %w: it is not of the primary context of GPU %d",
			driver.ErrInvalid, handle, driver.ErrForeign, s.dev.info.Ordinal)
	}
	if err := s.ready(foreign); err != nil {
		return err
	}
	return s.moveTo(foreign, busy)
}

func (s *adoptiveStream) Disown(busy bool) error {
	if busy {
		if err := s.Ready(); err != nil {
			return err
		}
	}
	return s.moveTo(s.home, busy)
}

func (s *adoptiveStream) moveTo(handle cu.Stream, busy bool) error {
	// Nothing is enqueued meanwhile, so these calls, which may block, need not hold others up.
	if busy {
		if err := s.api.RecordEvent(s.handle, s.handover); err != nil {
			return err
		}
		if err := s.api.WaitEvent(handle, s.handover); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handle = handle
	return nil
}

func (s *adoptiveStream) Ready() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.ready(s.handle)
}

func (s *adoptiveStream) ready(handle cu.Stream) error {
	capturing, err := s.api.IsCapturing(handle)
	if capturing {
		return driver.ErrCapturing
	}
	return err
}

func (s *adoptiveStream) Record(e driver.Event) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.stream.Record(e)
}

// Query leaves a capturing stream alone, as asking after it would spoil the capture.
func (s *adoptiveStream) Query() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := s.ready(s.handle); errors.Is(err, driver.ErrCapturing) {
		return nil
	} else if err != nil {
		return err
	}
	return s.stream.Query()
}

func (s *adoptiveStream) Sync() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.stream.Sync()
}

func (s *adoptiveStream) Destroy() error {
	return errors.Join(s.Disown(false), s.api.DestroyEvent(s.handover), s.stream.Destroy())
}
