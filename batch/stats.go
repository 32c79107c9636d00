package batch

import (
	"math/bits"
	"sync/atomic"
)

// Stats are a batcher's counts. They are read one by one, so under load they may not add up.
type Stats struct {
	// Queued is the items now in the queue, and Running the batches now in the function.
	Queued, Running int
	// Batches have been formed so far, of Items in all.
	Batches, Items uint64
	// Of those items, Failed got an error, and Abandoned lost their caller first.
	Failed, Abandoned uint64
	// Dropped items expired or were cancelled before they reached a batch.
	Dropped uint64
	// Busy items were refused by TrySubmit.
	Busy uint64
	// Retired workers get no more batches, because their device was closed or lost.
	Retired int
}

type counts struct {
	running                                          atomic.Int64
	batches, items, failed, abandoned, dropped, busy atomic.Uint64
}

// Stats reads the counts. It never waits.
func (b *Batcher[In, Out]) Stats() Stats {
	if b == nil {
		return Stats{}
	}
	c := &b.counts
	return Stats{
		Queued: b.queue.length(), Running: int(c.running.Load()),
		Batches: c.batches.Load(), Items: c.items.Load(),
		Failed: c.failed.Load(), Abandoned: c.abandoned.Load(), Dropped: c.dropped.Load(), Busy: c.busy.Load(),
		Retired: len(b.workers) - bits.OnesCount64(b.serving.Load()),
	}
}
