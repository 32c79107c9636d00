package poller

import (
	"slices"
	"sync/atomic"
	"time"
)

var epoch = time.Now()

// Now is the reactor's monotonic clock, in nanoseconds.
func Now() int64 { return int64(time.Since(epoch)) }

// Time converts a reading of Now.
func Time(now int64) time.Time { return epoch.Add(time.Duration(now)) }

const (
	microsecond = int64(time.Microsecond)

	// shortestNap is about what a nap costs; anything shorter saves nothing.
	shortestNap = 10 * microsecond
	// Work of unknown length is polled every 1/napFraction of the time waited,
	// but early on no more often than napFloor.
	napFraction = 48
	napFloor    = 50 * microsecond
	longestNap  = 2000 * microsecond

	// lead is how early the reactor is back for work that it expects to end.
	lead = 25 * microsecond
	// A long nap overshoots more, so it stops approach early and a short one follows.
	approach = 200 * microsecond
	// grace is how long the reactor spins past the expected end.
	grace = 60 * microsecond
	// jitter is how far apart durations may lie and still predict the next.
	jitter = 100 * microsecond
)

// An Estimate learns how long one kind of work takes. The zero value knows nothing.
type Estimate struct {
	shortest atomic.Int64 // of recent, for spinners to read
	recent   [3]int64     // the reactor's own
}

func (e *Estimate) observe(took int64) {
	copy(e.recent[1:], e.recent[:])
	e.recent[0] = took
	e.shortest.Store(slices.Min(e.recent[:]))
}

func (e *Estimate) exceeds(d int64) bool { return e != nil && e.shortest.Load() > d }

// window is when the work should end, or zeros if recent durations disagree.
// One long outlier among them is forgiven.
func (e *Estimate) window() (from, to int64) {
	if e == nil {
		return 0, 0
	}
	sorted := e.recent
	slices.Sort(sorted[:])
	if sorted[0] == 0 || sorted[1]-sorted[0] > jitter {
		return 0, 0
	}
	return sorted[0], sorted[1] + grace
}

// pace decides when to look again at the entry at the head of a watch.
type pace struct {
	seq       uint64
	estimate  *Estimate
	start     int64 // when the entry can have begun to run
	from, to  int64 // the estimate's window
	pendingAt int64 // when it was last seen unfinished
	freeAt    int64 // when the entry before it was seen to end
}

func (p *pace) begin(e *Entry) {
	p.seq, p.estimate = e.Seq, e.Estimate
	p.start = max(e.Since, p.freeAt)
	p.pendingAt = p.start
	p.from, p.to = e.Estimate.window()
}

// finish learns from the last time the work was seen running, not from now: an
// estimate that included an oversleep would cause the next one.
func (p *pace) finish(now int64) {
	if p.estimate != nil {
		p.estimate.observe(max(p.pendingAt-p.start, 0))
	}
	p.estimate, p.freeAt = nil, now
}

// nap is how long the entry can be left alone; 0 asks for spinning.
func (p *pace) nap(now, spinBudget int64) int64 {
	waited := now - p.start
	if early := p.from - lead - waited; p.to > 0 && early >= shortestNap {
		if early > 2*approach {
			early -= approach
		}
		// Doubling bounds the harm when the estimate is far too long.
		return min(early, max(waited, 2*napFloor), longestNap)
	}
	if spinBudget > 0 && waited < max(spinBudget, p.to) {
		return 0
	}
	return min(max(waited/napFraction, min(waited/2, napFloor), shortestNap), longestNap)
}
