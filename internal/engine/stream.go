package engine

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/thread"
)

// A Stream is a lane lent to the user: as a stream, or as a pinned context.
type Stream struct {
	ownTarget
	lane    *lane
	handle  uintptr
	closed  atomic.Bool
	cleanup runtime.Cleanup
	// disowning makes a second Close of an adopted stream wait for the first.
	disowning sync.Mutex

	thread   uint64 // of a pinned context; otherwise 0
	previous driver.Thread
}

// NewStream lends a lane to any goroutine.
func (d *Device) NewStream(priority int) (*Stream, error) {
	l, err := d.borrowLane(laneClass{priority: priority})
	if err != nil {
		return nil, err
	}
	return newStream(l, l.stream.Handle()), nil
}

// newStream lends a lane, which the garbage collector takes back if the user drops the stream.
func newStream(l *lane, handle uintptr) *Stream {
	s := &Stream{lane: l, handle: handle}
	s.self = Target{Device: l.dev, Stream: s}
	if l.dev.cfg.Collect {
		s.cleanup = runtime.AddCleanup(s, collectStream, l)
	}
	return s
}

// collectStream leaves the goroutine of a pinned context locked, as only that goroutine could undo it.
func collectStream(l *lane) {
	d := l.dev
	if d.domain.Begin() != nil {
		return
	}
	d.store.CountCollected()
	// Closing an adopted stream can wait for its work, which would hold up the process's other cleanups.
	go func() {
		defer d.domain.Active.Leave()
		if err := (&Stream{lane: l}).Close(); err != nil {
			d.domain.Log.Warn("cannot release", "what", "stream", "error", err)
		}
	}()
}

// Pin lends a lane to the calling goroutine, and locks it to its thread with the
// device current.
func (d *Device) Pin() (*Stream, error) {
	if err := d.domain.Begin(); err != nil {
		return nil, err
	}
	defer d.domain.Active.Leave()
	s, err := d.NewStream(0)
	if err != nil {
		return nil, err
	}
	if s.previous, err = d.domain.Bind(); err != nil {
		s.giveBack()
		return nil, err
	}
	s.thread = thread.ID()
	return s, nil
}

// Device is the stream's device, or nil for a Stream that was never opened.
func (s *Stream) Device() *Device {
	if s == nil || s.lane == nil {
		return nil
	}
	return s.lane.dev
}

// Handle is the native stream, or 0.
func (s *Stream) Handle() uintptr {
	if s.Device() == nil || s.closed.Load() || s.lane.dev.Err() != nil {
		return 0
	}
	return s.handle
}

func (s *Stream) check() error {
	switch {
	case s.closed.Load():
		return fmt.Errorf("the stream or pinned context is %w", driver.ErrClosed)
	case s.thread != 0 && s.thread != thread.ID():
		return driver.ErrWrongGoroutine
	}
	return nil
}

// Close gives the lane back without waiting; work on it runs on.
func (s *Stream) Close() error {
	if s.Device() != nil && s.lane.adoption != nil {
		return s.closeAdopted()
	}
	if s.Device() == nil || s.closed.Load() {
		return nil
	}
	if s.thread != 0 && s.thread != thread.ID() {
		return fmt.Errorf("close: %w", driver.ErrWrongGoroutine)
	}
	if s.closed.Swap(true) {
		return nil
	}
	s.giveBack()
	if s.thread != 0 {
		s.lane.dev.domain.Unbind(s.previous)
	}
	return nil
}

func (s *Stream) giveBack() {
	s.cleanup.Stop()
	s.lane.dev.lanes.giveBack(s.lane)
	runtime.KeepAlive(s) // Stop is too late once s is unreachable
}

func (s *Stream) closeAdopted() error {
	// The lane's issuer may be the caller, or may be waiting for it.
	if err := s.lane.dev.domain.MayWait(context.Background()); err != nil {
		return fmt.Errorf("close: %w", err)
	}
	s.disowning.Lock()
	defer s.disowning.Unlock()
	if s.closed.Swap(true) {
		return nil
	}
	defer s.giveBack()
	if err := s.lane.disown(); err != nil {
		return fmt.Errorf("close: %w", err)
	}
	return nil
}

var ended = plan.New[plan.Void](plan.Custom{Name: "ended", Kind: plan.KindOfName("ended", 0), Enqueue: plan.Nothing})

// Ended resolves when all that is on the stream now has ended.
func (s *Stream) Ended(ctx context.Context) *promise.Cell[plan.Void] {
	return Submit(ctx, Target{Device: s.Device(), Stream: s}, ended, driver.MayBlock)
}
