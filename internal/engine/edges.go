package engine

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// waitForEdges makes the stream wait for the ops on other lanes that s comes after. An op
// has its number before it is on its stream, and an event can stand only for what is
// there, so this may have to wait for another lane's issuer. It reports false if it would block.
func (i *issuer) waitForEdges(s *submission) bool {
	d, nonBlocking := s.draft, i.blocking == driver.NonBlocking
	for ; d.edgesDone < len(d.place.Edges); d.edgesDone++ {
		edge := d.place.Edges[d.edgesDone]
		other := edge.Lane.Owner.(*lane)
		if other.dev != i.dev {
			if nonBlocking {
				return false
			}
			i.waitAcross(s, other, edge)
			continue
		}
		if !other.progress.await(edge.Seq, i.blocking) {
			return false
		}
		if !edge.Pending() {
			continue
		}
		if nonBlocking && other.mayBeFull() {
			return false // waitFor may have to record an event on the other lane
		}
		if d.edgeErr == nil {
			i.charge(s, 1)
			d.edgeErr = i.dev.domain.Checked(i.waitFor(other, edge.Seq))
		}
		if d.edgeErr != nil {
			// Later ops count on s to come after the edge, failed or not.
			if nonBlocking {
				return false
			}
			other.sync()
		}
	}
	if d.edgeErr != nil {
		s.setError(fmt.Errorf("wait for another lane: %w", d.edgeErr))
	}
	return true
}

// progress is how far a lane's issuers have got.
type progress struct {
	seq *atomic.Uint64 // the lane's order.Issued
	// stalled says that the batch being issued may take any time.
	stalled   atomic.Bool
	stalledAt atomic.Int64

	waiters atomic.Int32
	mu      sync.Mutex
	changed sync.Cond
}

func (p *progress) start(of *order.Lane) {
	p.seq = &of.Issued
	p.seq.Store(of.Counter.Load())
	p.changed.L = &p.mu
}

func (p *progress) advance(seq uint64) {
	p.seq.Store(seq)
	p.announce()
}

func (p *progress) stall() {
	if !p.stalled.Load() {
		p.stalledAt.Store(reactor.Now())
		p.stalled.Store(true)
		p.announce()
	}
}

func (p *progress) stalledFor() (_ time.Duration, stalled bool) {
	if !p.stalled.Load() {
		return 0, false
	}
	return time.Duration(reactor.Now() - p.stalledAt.Load()), true
}

func (p *progress) resume() {
	if p.stalled.Load() {
		p.stalled.Store(false)
	}
}

func (p *progress) announce() {
	if p.waiters.Load() > 0 {
		p.mu.Lock()
		p.changed.Broadcast()
		p.mu.Unlock()
	}
}

// await reports whether seq has been issued. A non-blocking call gives up if the lane stalls.
func (p *progress) await(seq uint64, blocking driver.Blocking) bool {
	if p.seq.Load() >= seq {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters.Add(1)
	defer p.waiters.Add(-1)
	for p.seq.Load() < seq {
		if blocking == driver.NonBlocking && p.stalled.Load() {
			return false
		}
		p.changed.Wait()
	}
	return true
}
