package cpu

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// minFused is the shortest run of launches that counts as fused.
const minFused = 4

var errStreamDestroyed = fmt.Errorf("cpu stream %w", driver.ErrClosed)

// A stream is a queue of commands and the goroutine that runs them.
type stream struct {
	dev     *Device
	counter *counter
	notify  func() // nil unless the device completes by callback
	exited  chan struct{}

	work      sync.Cond // on dev.mu; signalled when pending grows or destroyed is set
	pending   batch     // dev.mu
	enqueued  uint64    // dev.mu; commands so far
	ended     uint64    // dev.mu
	destroyed bool      // dev.mu
	gone      bool      // dev.mu; no command is running or ever will
}

// A counter has a cache line to itself, because waiters spin on it.
type counter struct {
	word atomic.Uint64
	_    [56]byte
}

// NewStream starts a stream's goroutine. Goroutines have no priorities.
func (d *Device) NewStream(_ int, notify func()) (driver.Stream, error) {
	s := &stream{dev: d, counter: new(counter), exited: make(chan struct{})}
	s.work.L = &d.mu
	if d.info.Callback {
		s.notify = notify
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.usable(); err != nil {
		return nil, err
	}
	d.streams[s] = struct{}{}
	go s.serve()
	return s, nil
}

func (*stream) Handle() uintptr { return 0 }

func (s *stream) Counter() driver.Counter {
	return driver.Counter{Word: &s.counter.word, Notified: s.notify != nil, InProcess: true}
}

func (s *stream) Launch(l driver.Launch) error {
	_, _, err := s.LaunchAll([]driver.Launch{l})
	return err
}

func (s *stream) LaunchAll(launches []driver.Launch) (done, fused int, err error) {
	if err := s.begin(); err != nil {
		return 0, 0, err
	}
	defer s.commit()
	for _, l := range launches {
		bound, ok := l.(*launch)
		if !ok || bound.kernel.dev != s.dev {
			err = fmt.Errorf("launch %w", driver.ErrForeign)
			break
		}
		s.push(command{kind: launchCommand, launch: bound})
		done++
	}
	if done >= minFused {
		fused = done
	}
	return done, fused, err
}

func (s *stream) Fill(dst driver.Span, pattern []byte) error {
	if len(pattern) == 0 {
		return fmt.Errorf("%w: empty fill pattern", driver.ErrInvalid)
	}
	target := dst.Bytes()
	if err := s.begin(); err != nil {
		return err
	}
	defer s.commit()
	s.push(command{kind: fillCommand, dst: target, src: s.pending.keep(pattern)})
	return nil
}

func (s *stream) Copy(dst, src driver.Span) error {
	return s.enqueue(command{kind: copyCommand, dst: dst.Bytes(), src: src.Bytes()})
}

func (s *stream) RunHost(fn func() bool) error {
	if fn == nil {
		return fmt.Errorf("%w: nil host function", driver.ErrInvalid)
	}
	return s.enqueue(command{kind: hostCommand, host: fn})
}

func (s *stream) Signal(seq uint64) error {
	return s.enqueue(command{kind: signalCommand, seq: seq})
}

func (s *stream) enqueue(c command) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.commit()
	s.push(c)
	return nil
}

// begin locks the queue, unless it returns why the stream takes no commands.
func (s *stream) begin() error {
	s.dev.mu.Lock()
	err := s.dev.usable()
	if err == nil && s.destroyed {
		err = errStreamDestroyed
	}
	if err != nil {
		s.dev.mu.Unlock()
	}
	return err
}

func (s *stream) push(c command) {
	s.pending.commands = append(s.pending.commands, c)
	s.enqueued++
}

// commit unlocks the queue and wakes the goroutine if it has work.
func (s *stream) commit() {
	wake := len(s.pending.commands) > 0
	s.dev.mu.Unlock()
	if wake {
		s.work.Signal()
	}
}

func (s *stream) Query() error { return s.dev.lost() }

func (s *stream) Sync() error {
	d := s.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	end := s.tail()
	for !end.passed() && d.lost() == nil {
		d.changed.Wait()
	}
	if err := d.lost(); err != nil {
		return err
	}
	if s.ended < end.count {
		return errStreamDestroyed
	}
	return nil
}

func (s *stream) Destroy() error {
	s.stop()
	return nil
}

// stop drops the commands that have not started, and joins the goroutine.
func (s *stream) stop() {
	d := s.dev
	d.mu.Lock()
	s.destroyed = true
	s.work.Signal()
	d.changed.Broadcast()
	d.mu.Unlock()
	<-s.exited
}
