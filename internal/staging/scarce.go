package staging

// Some systems cap pinned memory, and host buffers may have left less of it than the pool's
// size. An op whose slabs cannot be pinned waits until it has the whole pool to itself, and
// then makes do with what is pinned.

import (
	"context"
	"errors"
	"math/bits"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// smallestScrap is the least memory that transfers go through.
const smallestScrap = 16 << 10

// acquireScarce is Acquire for when a slab cannot be pinned. It returns what Window would.
func (p *Pool) acquireScarce(ctx context.Context, lease *Lease, size int, blocking driver.Blocking) (window int, _ error) {
	if err := p.reserve(ctx, lease, len(p.slabs)*SlabBytes, blocking); err != nil {
		return 0, err
	}
	var used []block
	var unused Lease
	for _, b := range lease.blocks {
		if mem := p.slabs[b.off/SlabBytes].mem.Load(); mem != nil && len(used)*SlabBytes < size {
			used, lease.spans = append(used, b), append(lease.spans, mem.Whole())
		} else {
			unused.blocks = append(unused.blocks, b)
		}
	}
	if len(used) == 0 {
		if err := p.pinScrap(ctx, blocking); err != nil {
			p.Release(lease)
			return 0, err
		}
		// Any one block keeps others from having the whole pool, and so the scrap.
		used, unused.blocks = append(used, unused.blocks[0]), unused.blocks[1:]
		lease.spans = append(lease.spans, p.scrap.mem.Load().Whole())
	}
	lease.blocks = used
	p.Release(&unused)
	return lease.fit(size), nil
}

// pinScrap pins as much as it can of less than a slab.
func (p *Pool) pinScrap(ctx context.Context, blocking driver.Blocking) error {
	if p.scrap.mem.Load() != nil {
		return nil
	}
	return p.aside(ctx, blocking, func() error {
		for size := SlabBytes / 2; ; size /= 2 {
			if err := p.scrap.ensure(p.pin, size, blocking); !errors.Is(err, driver.ErrOutOfMemory) || size == smallestScrap {
				return err
			}
		}
	})
}

// fit makes a ring of the lease's spans if size exceeds them, and returns its window or 0.
// The spans are whole slabs, or else one piece whose length is a power of two.
func (l *Lease) fit(size int) (window int) {
	first := l.spans[0]
	switch {
	case size <= len(l.spans)*first.Len:
		return 0
	case len(l.spans) > 1:
		l.spans = l.spans[:min(len(l.spans), ringSlabs)/2*2]
		return len(l.spans) / 2 * SlabBytes
	}
	window = first.Len / 2
	l.spans = append(l.spans[:0], first.Sub(0, window), first.Sub(window, window))
	l.halvings = bits.TrailingZeros(uint(SlabBytes / window))
	return window
}

// DrainIdle hands over the pinned memory that no lease is using. It is pinned again on demand.
func (p *Pool) DrainIdle() (pinned []*driver.Memory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mergeSmall()
	for _, off := range p.space.free[orders-1] {
		pinned = p.slabs[off/SlabBytes].drain(pinned)
	}
	if p.taken == 0 {
		pinned = p.scrap.drain(pinned)
	}
	p.serve()
	return pinned
}
