// Package staging lends pinned memory to copies between Go slices and a device.
package staging

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/shelf"
)

const (
	slabShift = 22
	// SlabBytes is the unit in which pinned memory is obtained.
	SlabBytes = 1 << slabShift
	// MinBytes is the smallest pool: a ring needs two halves.
	MinBytes = 2 * SlabBytes
	// Align is the alignment of each copy within a lease.
	Align = 256

	ringSlabs = 16
	// Blocks of the first few orders are kept whole when released, for reuse without the lock.
	smallOrders = 7
)

// A Pool hands out leases whole and in FIFO order, so that no two ops can each
// hold half of what the other needs. Slabs are pinned on first use, and kept until drained.
type Pool struct {
	pin   Pin
	aside Aside
	slabs []slab
	scrap slab // less than a slab, for when none can be pinned

	small [smallOrders]shelf.Shelf[smallBlock]
	// contended says that there are waiters or that the pool has stopped. Written under mu.
	contended atomic.Bool

	mu      sync.Mutex
	space   *buddy    // mu
	waiters list.List // mu; of *waiter
	stopped error     // mu
	taken   int       // mu; from space
}

type smallBlock struct {
	block
	span driver.Span
}

type slab struct {
	mu  sync.Mutex // held across pinning
	mem atomic.Pointer[driver.Memory]
}

type waiter struct {
	lease *Lease
	size  int
	ready chan error
}

// A Pin gets pinned memory. A NonBlocking call must not wait for the device.
type Pin func(size int, blocking driver.Blocking) (*driver.Memory, error)

// An Aside makes a call that may block, without keeping its caller past ctx.
type Aside func(ctx context.Context, blocking driver.Blocking, call func() error) error

// New makes a pool of at least limit bytes that gets its slabs from pin, by way of aside.
func New(limit int, pin Pin, aside Aside) *Pool {
	n := (max(limit, MinBytes) + SlabBytes - 1) / SlabBytes
	return &Pool{pin: pin, aside: aside, slabs: make([]slab, n), space: newBuddy(n)}
}

// Window is 0 if the pool can hold size bytes at once. Otherwise their lease is
// a ring of two windows of this length.
func (p *Pool) Window(size int) int {
	if size <= len(p.slabs)*SlabBytes {
		return 0
	}
	return min(len(p.slabs), ringSlabs) / 2 * SlabBytes
}

// Acquire fills an empty lease. Without wait it fails with ErrBusy rather than block.
func (p *Pool) Acquire(ctx context.Context, lease *Lease, size int, blocking driver.Blocking) error {
	if order := orderOf(size); order < smallOrders && !p.contended.Load() {
		if b, ok := p.small[order].Take(); ok {
			lease.blocks, lease.spans = append(lease.blocks, b.block), append(lease.spans, b.span)
			return nil
		}
	}
	if window := p.Window(size); window > 0 {
		size = 2 * window
	}
	if err := p.reserve(ctx, lease, size, blocking); err != nil {
		return err
	}
	for _, b := range lease.blocks {
		s := &p.slabs[b.off/SlabBytes]
		if s.mem.Load() == nil {
			if err := p.aside(ctx, blocking, func() error { return s.ensure(p.pin, SlabBytes, blocking) }); err != nil {
				p.Release(lease)
				return err
			}
		}
		lease.spans = append(lease.spans, s.mem.Load().Whole().Sub(b.off%SlabBytes, b.size()))
	}
	return nil
}

func (s *slab) ensure(pin Pin, size int, blocking driver.Blocking) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mem.Load() != nil {
		return nil
	}
	mem, err := pin(size, blocking)
	if err == nil {
		s.mem.Store(mem)
	}
	return err
}

// drain appends the slab's memory, if it has any, to pinned.
func (s *slab) drain(pinned []*driver.Memory) []*driver.Memory {
	if mem := s.mem.Swap(nil); mem != nil {
		return append(pinned, mem)
	}
	return pinned
}

func (p *Pool) reserve(ctx context.Context, lease *Lease, size int, blocking driver.Blocking) error {
	p.mu.Lock()
	if err := p.stopped; err != nil || (p.waiters.Len() == 0 && p.take(lease, size)) {
		p.mu.Unlock()
		return err
	}
	w := &waiter{lease: lease, size: size, ready: make(chan error, 1)}
	place := p.waiters.PushBack(w)
	p.serve()
	if blocking == driver.NonBlocking && len(w.ready) == 0 {
		p.waiters.Remove(place)
		p.serve()
		w.ready <- driver.ErrBusy
	}
	p.mu.Unlock()

	if blocking == driver.NonBlocking {
		return <-w.ready
	}
	select {
	case err := <-w.ready:
		return err
	case <-ctx.Done():
	}
	// If a grant won the race, giving the lease back undoes it.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters.Remove(place)
	p.giveBack(lease)
	p.serve()
	return ctx.Err()
}

// take reserves all of size or nothing.
func (p *Pool) take(lease *Lease, size int) bool {
	for ; size > 0; size -= SlabBytes {
		b, ok := p.space.take(min(size, SlabBytes))
		if !ok {
			p.giveBack(lease)
			return false
		}
		p.taken += b.size()
		lease.blocks = append(lease.blocks, b)
	}
	return true
}

func (p *Pool) giveBack(lease *Lease) {
	for _, b := range lease.blocks {
		p.put(b)
	}
	lease.empty()
}

func (p *Pool) put(b block) {
	p.taken -= b.size()
	p.space.put(b)
}

func (p *Pool) mergeSmall() {
	for i := range p.small {
		for _, b := range p.small[i].Drain(nil) {
			p.put(b.block)
		}
	}
}

// serve grants the waiters that fit. It sets contended before it looks at the small
// blocks, and Release does the reverse, so no waiter misses one.
func (p *Pool) serve() {
	if p.waiters.Len() > 0 {
		p.contended.Store(true)
		p.mergeSmall()
	}
	for head := p.waiters.Front(); head != nil; head = p.waiters.Front() {
		w := head.Value.(*waiter)
		if !p.take(w.lease, w.size) {
			return
		}
		p.waiters.Remove(head)
		w.ready <- nil
	}
	p.contended.Store(p.stopped != nil)
}

// Release empties the lease and serves the waiters that now fit.
func (p *Pool) Release(lease *Lease) {
	if len(lease.blocks) == 1 && len(lease.spans) == 1 && lease.blocks[0].order < smallOrders {
		p.small[lease.blocks[0].order].Put(smallBlock{lease.blocks[0], lease.spans[0]})
		if lease.empty(); !p.contended.Load() {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.giveBack(lease)
	p.serve()
}

// Stop fails the waiters, and every later Acquire, with err.
func (p *Pool) Stop(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = err
	p.contended.Store(true)
	for p.waiters.Len() > 0 {
		p.waiters.Remove(p.waiters.Front()).(*waiter).ready <- err
	}
}

// Waiting is how many calls of Acquire wait for room.
func (p *Pool) Waiting() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiters.Len()
}

// Lent is the bytes under lease.
func (p *Pool) Lent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	lent := p.taken
	for order := range p.small {
		lent -= p.small[order].Len() * block{order: order}.size()
	}
	return max(lent, 0) // a block may be counted on two shards as it moves
}

// Drain hands over the slabs of a pool that is stopped and has nothing lent.
func (p *Pool) Drain() []*driver.Memory {
	pinned := p.scrap.drain(nil)
	for i := range p.slabs {
		pinned = p.slabs[i].drain(pinned)
	}
	return pinned
}
