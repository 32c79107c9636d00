// Package staging lends pinned memory to copies between Go slices and a device.
package staging

import (
	"context"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	// SlabBytes is the unit in which pinned memory is obtained.
	SlabBytes = 4 << 20
	// MinBytes is the smallest pool: a ring needs two halves.
	MinBytes = 2 * SlabBytes
	// Align is the alignment of each copy within a lease.
	Align = 256

	ringSlabs = 16
)

// A Pool hands out leases whole and in FIFO order, so that no two ops can each
// hold half of what the other needs. Slabs are pinned on first use and then kept.
type Pool struct {
	pin   func(size int) (*driver.Memory, error)
	slabs []slab

	mu      sync.Mutex
	space   *buddy    // mu
	waiters []*waiter // mu
	stopped error     // mu
	lent    int       // mu
}

type slab struct {
	mu  sync.Mutex
	mem *driver.Memory
}

type waiter struct {
	lease *Lease
	size  int
	ready chan error
}

// New makes a pool of at least limit bytes that gets its slabs from pin.
func New(limit int, pin func(size int) (*driver.Memory, error)) *Pool {
	n := (max(limit, MinBytes) + SlabBytes - 1) / SlabBytes
	return &Pool{pin: pin, slabs: make([]slab, n), space: newBuddy(n)}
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
func (p *Pool) Acquire(ctx context.Context, lease *Lease, size int, wait bool) error {
	if window := p.Window(size); window > 0 {
		size = 2 * window
	}
	if err := p.reserve(ctx, lease, size, wait); err != nil {
		return err
	}
	for _, b := range lease.blocks {
		mem, err := p.slabs[b.off/SlabBytes].get(p.pin)
		if err != nil {
			p.Release(lease)
			return err
		}
		lease.spans = append(lease.spans, mem.Whole().Sub(b.off%SlabBytes, b.size()))
	}
	return nil
}

func (s *slab) get(pin func(int) (*driver.Memory, error)) (*driver.Memory, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mem == nil {
		mem, err := pin(SlabBytes)
		if err != nil {
			return nil, err
		}
		s.mem = mem
	}
	return s.mem, nil
}

func (p *Pool) reserve(ctx context.Context, lease *Lease, size int, wait bool) error {
	p.mu.Lock()
	if err := p.stopped; err != nil || (len(p.waiters) == 0 && p.take(lease, size)) {
		p.mu.Unlock()
		return err
	}
	if !wait {
		p.mu.Unlock()
		return driver.ErrBusy
	}
	w := &waiter{lease: lease, size: size, ready: make(chan error, 1)}
	p.waiters = append(p.waiters, w)
	p.mu.Unlock()

	select {
	case err := <-w.ready:
		return err
	case <-ctx.Done():
	}
	// If a grant won the race, giving the lease back undoes it.
	p.mu.Lock()
	p.waiters = slices.DeleteFunc(p.waiters, func(other *waiter) bool { return other == w })
	p.mu.Unlock()
	p.Release(lease)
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
		p.lent += b.size()
		lease.blocks = append(lease.blocks, b)
	}
	return true
}

func (p *Pool) giveBack(lease *Lease) {
	for _, b := range lease.blocks {
		p.lent -= b.size()
		p.space.put(b)
	}
	lease.blocks, lease.spans = lease.blocks[:0], lease.spans[:0]
}

// Release empties the lease and serves the waiters that now fit.
func (p *Pool) Release(lease *Lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.giveBack(lease)
	for len(p.waiters) > 0 && p.take(p.waiters[0].lease, p.waiters[0].size) {
		p.waiters[0].ready <- nil
		p.waiters[0] = nil
		p.waiters = p.waiters[1:]
	}
}

// Stop fails the waiters, and every later Acquire, with err.
func (p *Pool) Stop(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = err
	for _, w := range p.waiters {
		w.ready <- err
	}
	p.waiters = nil
}

// Lent is the bytes under lease.
func (p *Pool) Lent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lent
}

// Drain hands over the slabs of a pool that is stopped and has nothing lent.
func (p *Pool) Drain() []*driver.Memory {
	var pinned []*driver.Memory
	for i := range p.slabs {
		if s := &p.slabs[i]; s.mem != nil {
			pinned, s.mem = append(pinned, s.mem), nil
		}
	}
	return pinned
}
