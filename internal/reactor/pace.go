package reactor

import "time"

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

	// KVM parks a virtual core that sleeps for longer than warmNap. It comes back with
	// cold caches, and the next submission takes about 100 µs more. That is under 1%
	// only of work longer than warmWork.
	warmNap  = 200 * microsecond
	warmWork = 12_000 * microsecond

	// With no spin budget, CPU time matters more than latency, and each nap costs some: work
	// with an estimate is left alone for up to thriftyNap.
	thriftyNap = 10_000 * microsecond

	// firstNap is the longest that work with an estimate is left alone at first.
	firstNap = 200 * microsecond
	// lead is how early the reactor is back for work that it expects to end.
	lead = 20 * microsecond
	// A long nap overshoots more, so it stops approach early and a short one follows.
	approach = 200 * microsecond
	// grace is how long the reactor spins past the expected end.
	grace = 50 * microsecond
	// longestSpin bounds the spinning for one entry.
	longestSpin = 350 * microsecond
)

// pace decides when to look again at the entry at the head of a watch.
type pace struct {
	seq      uint64
	start    int64 // when the entry can have begun to run
	from, to int64 // after start, when it should end; or zeros
	freeAt   int64 // when the entry before it was seen to end
}

func (p *pace) begin(e *Entry) {
	p.seq, p.start = e.Seq, max(e.Since, p.freeAt)
	p.from, p.to = 0, 0
	// Work whose length varies much is polled as if nothing were known of it.
	if takes := e.Takes; takes.Mean > 0 && takes.Spread <= takes.Mean/8 {
		margin := min(2*takes.Spread, longestSpin/2)
		p.from, p.to = takes.Mean-margin, min(takes.Mean+margin+grace, takes.Mean-margin+longestSpin)
	}
}

// nap is how long the entry can be left alone; 0 asks for spinning.
func (p *pace) nap(now, spinBudget int64) int64 {
	waited := now - p.start
	if early := p.from - lead - waited; p.to > 0 && early >= shortestNap {
		if spinBudget == 0 {
			// Only work that is seen running near its end keeps its estimate.
			if early > 4*approach {
				early -= 2 * approach
			}
			return min(early, thriftyNap)
		}
		if p.from <= warmWork {
			return min(early, warmNap)
		}
		if early > 2*approach {
			early -= approach
		}
		// Looking now and then bounds the harm when the estimate is far too long.
		return min(early, max(2*waited, firstNap), longestNap)
	}
	if spinBudget > 0 && waited < max(spinBudget, p.to) {
		return 0
	}
	return min(max(waited/napFraction, min(waited/2, napFloor), shortestNap), longestNap)
}
