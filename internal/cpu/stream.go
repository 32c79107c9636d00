package cpu

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

var errStreamDestroyed = fmt.Errorf("cpu stream %w", driver.ErrClosed)

// A stream is a queue of commands and the goroutine that runs them.
type stream struct {
	dev     *Device
	counter *counter
	notify  func() // nil unless the device completes by callback
	exited  chan struct{}

	work      sync.Cond // on dev.mu; signalled when pending grows, an awaited point passes or destroyed is set
	pending   batch     // dev.mu
	enqueued  uint64    // dev.mu; commands so far
	ended     uint64    // dev.mu
	destroyed bool      // dev.mu
	gone      bool      // dev.mu; no command is running or ever will
	// followers lists the workers that wait for this one, by the count of commands that must have ended.
	followers map[uint64]*worker // dev.mu
}

// A counter has a cache line to itself, because waiters spin on it.
type counter struct {
	word atomic.Uint64
	_    [56]byte
}

// NewStream starts a stream's goroutine. Goroutines have no priorities.
func (d *Device) NewStream(_ int, notify func()) (driver.Stream, error) {
	s := &stream{dev: d, counter: new(counter), exited: make(chan struct{}), followers: map[uint64]*worker{}}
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

func (*stream) BatchLimits() driver.BatchLimits { return driver.PlainLimits }

// Issue hands the whole batch to the goroutine at once.
func (s *stream) Issue(b *driver.Batch) {
	if s.begin() != nil {
		b.IssueSingly(s, s.Signal) // each call says why
		return
	}
	defer s.commit()
	q := lockedQueue{s}
	b.IssueSingly(q, q.signal)
}

// A lockedQueue is a stream between begin and commit.
type lockedQueue struct{ *stream }

func (q lockedQueue) Launch(l driver.Launch) error {
	bound, ok := l.(*launch)
	if !ok || bound.kernel.dev != q.dev {
		return fmt.Errorf("launch %w", driver.ErrForeign)
	}
	q.push(command{kind: launchCommand, launch: bound})
	return nil
}

func (q lockedQueue) Fill(dst driver.Span, pattern []byte) error {
	if len(pattern) == 0 {
		return fmt.Errorf("%w: empty fill pattern", driver.ErrInvalid)
	}
	q.push(command{kind: fillCommand, dst: dst.Bytes(), src: q.pending.keep(pattern)})
	return nil
}

func (q lockedQueue) Copy(dst, src driver.Span) error {
	q.push(command{kind: copyCommand, dst: dst.Bytes(), src: src.Bytes()})
	return nil
}

func (q lockedQueue) signal(seq uint64) error {
	q.push(command{kind: signalCommand, seq: seq})
	return nil
}

func (s *stream) locked(enqueue func(lockedQueue) error) error {
	if err := s.begin(); err != nil {
		return err
	}
	defer s.commit()
	return enqueue(lockedQueue{s})
}

func (s *stream) Launch(l driver.Launch) error {
	return s.locked(func(q lockedQueue) error { return q.Launch(l) })
}

func (s *stream) Fill(dst driver.Span, pattern []byte) error {
	return s.locked(func(q lockedQueue) error { return q.Fill(dst, pattern) })
}

func (s *stream) Copy(dst, src driver.Span) error {
	return s.locked(func(q lockedQueue) error { return q.Copy(dst, src) })
}

func (s *stream) RunHost(fn func() bool) error {
	if fn == nil {
		return fmt.Errorf("%w: nil host function", driver.ErrInvalid)
	}
	return s.locked(func(q lockedQueue) error {
		q.push(command{kind: hostCommand, host: fn})
		return nil
	})
}

func (s *stream) Signal(seq uint64) error {
	return s.locked(func(q lockedQueue) error { return q.signal(seq) })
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
