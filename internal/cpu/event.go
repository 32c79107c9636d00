package cpu

import (
	"fmt"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A point stands for a stream's first count commands. The zero point stands
// for none.
type point struct {
	stream *stream
	count  uint64
}

// tail is the point after the commands so far. The caller holds dev.mu.
func (s *stream) tail() point { return point{s, s.enqueued} }

// passed reports that there is nothing left to wait for. The caller holds dev.mu.
func (p point) passed() bool {
	return p.stream == nil || p.stream.ended >= p.count || p.stream.gone
}

type event struct {
	dev    *Device
	timing bool

	point     point     // dev.mu
	time      time.Time // dev.mu; zero until the stream reaches point
	destroyed bool      // dev.mu
}

// NewEvent makes an event that stands for no commands yet.
func (d *Device) NewEvent(timing bool) (driver.Event, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	return &event{dev: d, timing: timing}, nil
}

// ownEvent checks that e is a live event of d. The caller holds d.mu.
func (d *Device) ownEvent(e driver.Event) (*event, error) {
	own, ok := e.(*event)
	if !ok || own.dev != d {
		return nil, fmt.Errorf("event %w", driver.ErrForeign)
	}
	if own.destroyed {
		return nil, fmt.Errorf("event %w", driver.ErrFreed)
	}
	return own, nil
}

func (s *stream) Record(e driver.Event) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.commit()
	own, err := s.dev.ownEvent(e)
	if err != nil {
		return err
	}
	if own.timing {
		s.push(command{kind: stampCommand, event: own})
	}
	own.point, own.time = s.tail(), time.Time{}
	return nil
}

func (s *stream) Wait(e driver.Event) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.commit()
	own, err := s.dev.ownEvent(e)
	if err != nil {
		return err
	}
	if !own.point.passed() {
		s.push(command{kind: waitCommand, after: own.point})
	}
	return nil
}

func (e *event) Since(start driver.Event) (time.Duration, error) {
	e.dev.mu.Lock()
	defer e.dev.mu.Unlock()
	from, err := e.dev.timeOf(start)
	if err != nil {
		return 0, err
	}
	to, err := e.dev.timeOf(e)
	if err != nil {
		return 0, err
	}
	return to.Sub(from), nil
}

// timeOf is when e was reached. The caller holds d.mu.
func (d *Device) timeOf(e driver.Event) (time.Time, error) {
	if err := d.usable(); err != nil {
		return time.Time{}, err
	}
	own, err := d.ownEvent(e)
	switch {
	case err != nil:
		return time.Time{}, err
	case !own.timing:
		return time.Time{}, fmt.Errorf("%w: the event was made without timing", driver.ErrInvalid)
	case own.time.IsZero():
		return time.Time{}, fmt.Errorf("%w: no stream has reached the event", driver.ErrInvalid)
	}
	return own.time, nil
}

// Destroy leaves the waits already placed for e in force.
func (e *event) Destroy() error {
	e.dev.mu.Lock()
	defer e.dev.mu.Unlock()
	e.destroyed = true
	return nil
}
