package engine

import "github.com/gpuasync/gpuasync/internal/order"

// place gives the batch its sequence numbers, and its place among all the device's
// ops. A batch is placed in one step, so edges point only to earlier batches.
func (l *lane) place() {
	// This pass also takes the cache misses, which would otherwise come under the lock.
	seq := l.placed.Load()
	for _, s := range l.batch {
		seq += 1 + uint64(s.draft.copies.InnerSignals())
		at := order.Point{Lane: &l.order, Seq: seq}
		s.entry.Seq = seq
		s.draft.place.Begin(at)
		for _, u := range s.draft.plan.Uses {
			if u.Write {
				u.Hint().Set(at)
			}
		}
		for _, earlier := range s.draft.plan.Awaited {
			s.draft.place.After(earlier)
		}
	}
	l.placed.Store(seq)

	ordering := &l.dev.store.Ordering
	peers := l.lockPeers()
	ordering.Lock()
	for _, s := range l.batch {
		d := s.draft
		for _, u := range d.plan.Uses {
			// Whoever finds a buffer unzeroed may be the one to zero it.
			if u.Res.Unzeroed.Load() {
				d.mayZero, u.Part, u.Write = true, nil, true
			}
			d.place.Use(u.Res.History, u.Part, u.Write)
		}
	}
	ordering.Unlock()
	unlockPeers(peers)
	for _, s := range l.batch {
		s.state.Store(placed)
	}
}
