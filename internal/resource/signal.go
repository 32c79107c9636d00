package resource

// A signal is a buffer of one pinned word that ops only ever read, as far as ordering
// knows. So it is kept alive like any buffer, and orders nothing.

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// A Signal is a handle to a word that the host and running kernels share. Its methods
// accept a nil or zero Signal.
type Signal struct {
	buffer *Buffer
	word   *signalWord
	// futures counts those of the device that Close must see resolved.
	futures *domain.Activities
}

// A signalWord outlives its handle for as long as work uses it.
type signalWord struct {
	watch *reactor.Word

	mu sync.Mutex
	// memory is the pinned word until that is given back, and then a copy of its last value.
	memory *atomic.Uint64 // mu
	ended  bool           // mu
}

// NewSignal makes a signal that holds 0, whose futures r resolves.
func (s *Store) NewSignal(r *reactor.Reactor, futures *domain.Activities) (*Signal, error) {
	if err := s.Domain.Begin(); err != nil {
		return nil, err
	}
	defer s.Domain.Active.Leave()
	if err := s.Domain.Require(driver.HostBuffers, "signals"); err != nil {
		return nil, err
	}
	slot, err := s.takeSignalSlot()
	if err != nil {
		return nil, err
	}
	w := &signalWord{memory: &SliceOf[atomic.Uint64](slot.Bytes())[0]}
	w.memory.Store(0)
	w.watch = r.Word(reactor.WordConfig{Memory: w.memory, Overdue: s.noteSignalOverdue, OverdueAfter: domain.Overdue})
	s.signals.add(w.watch, r)
	res := s.Track(SignalWord, func() error {
		s.signals.remove(w.watch)
		w.end(s.Domain.Err())
		s.giveSignalSlot(slot)
		return nil
	})
	return &Signal{buffer: newBuffer(res, slot, ElementOf[uint64]()), word: w, futures: futures}, nil
}

var errSignalEnded = fmt.Errorf("signal %w: it was freed, and its work ended, before it reached the value", driver.ErrFreed)

// end stops all use of the pinned word. deviceErr is nil if the device is still open.
func (w *signalWord) end(deviceErr error) {
	if deviceErr == nil {
		deviceErr = errSignalEnded
	}
	w.watch.Fail(deviceErr)
	w.mu.Lock()
	defer w.mu.Unlock()
	last := new(atomic.Uint64)
	last.Store(w.memory.Load())
	w.memory, w.ended = last, true
}

func (g *Signal) exists() bool { return g != nil && g.word != nil }

// Access is the signal as a kernel or session uses it.
func (g *Signal) Access() Access {
	if !g.exists() {
		return Access{}
	}
	return g.buffer.Access(true)
}

// Store sets the word, unless nothing can read it any more.
func (g *Signal) Store(value uint64) {
	if !g.exists() {
		return
	}
	w := g.word
	w.mu.Lock()
	ended := w.ended
	if !ended {
		w.memory.Store(value)
	}
	w.mu.Unlock()
	if ended {
		return
	}
	w.watch.Look()
	if res := g.buffer.Resource(); res.refs.Load() > 1 || g.buffer.own.dropped.Load() {
		res.store.signals.watchLanes() // work holds the signal, and may be about to stop
	}
}

// Load reads the word.
func (g *Signal) Load() uint64 {
	if !g.exists() {
		return 0
	}
	g.word.mu.Lock()
	defer g.word.mu.Unlock()
	return g.word.memory.Load()
}

// Reached returns a cell for the first value seen that is at least want.
func (g *Signal) Reached(ctx context.Context, want uint64) *promise.Cell[uint64] {
	cell, err := g.reached(ctx, want)
	if err != nil {
		cell = new(promise.Cell[uint64])
		cell.Fail(fmt.Errorf("wait for a signal: %w", err))
	}
	return cell
}

func (g *Signal) reached(ctx context.Context, want uint64) (*promise.Cell[uint64], error) {
	if !g.exists() {
		return nil, ErrNoHandle
	}
	if ctx == nil {
		return nil, domain.ErrNoContext
	}
	d := g.buffer.Store().Domain
	if err := d.Begin(); err != nil {
		return nil, err
	}
	defer d.Active.Leave()
	res, err := g.buffer.Share()
	if err != nil {
		return nil, err
	}
	defer res.Release()
	g.futures.Enter()
	cell := g.word.watch.Reached(ctx, want)
	cell.OnResolve(g.futures.Leave)
	return cell, nil
}

// Free drops the handle's reference.
func (g *Signal) Free() {
	if g != nil {
		g.buffer.Free()
	}
}
