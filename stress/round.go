package stress

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const lullEvery = 3 * time.Millisecond

// A round is a plan being played.
type round struct {
	plan
	run  *run
	rigs []*rig

	// toured is done once every worker is set up and every action has had a turn.
	toured            sync.WaitGroup
	stopping, closing atomic.Bool
	// lull is held for reading during each action.
	lull sync.RWMutex
	// bulky admits only a few large copies at once, to bound the Go heap.
	bulky chan struct{}
	// held is the bytes that workers have from AllocWait, and have yet to free.
	held atomic.Int64
	// ambush is nil in a round without pauses.
	ambush atomic.Pointer[ambush]
}

func (r *run) play(ctx context.Context, p plan) {
	rd := &round{plan: p, run: r, bulky: make(chan struct{}, 2)}
	if p.pauses {
		defer rd.startPauses()()
	}
	r.fail(rd.open())
	r.current.Store(rd)
	var workers []*worker
	if !r.hasFailed() {
		workers = rd.load(ctx)
	}
	rd.settle(workers)
	for _, w := range workers {
		r.fail(w.retire())
	}
	rd.record(workers)
}

func (rd *round) open() error {
	for _, s := range rd.devices {
		g := rd.run.resident
		if !rd.resident {
			var err error
			if g, err = openRig(rd.run.cfg.Device, s); err != nil {
				return err
			}
		}
		rd.rigs = append(rd.rigs, g)
		if err := g.share(); err != nil {
			return err
		}
		rd.run.beat()
	}
	return nil
}

// load returns the workers once they have ended.
func (rd *round) load(ctx context.Context) []*worker {
	workers := make([]*worker, rd.workers)
	var working sync.WaitGroup
	rd.toured.Add(len(workers))
	for id := range workers {
		workers[id] = newWorker(rd, id)
		working.Go(workers[id].work)
	}
	rd.toured.Wait()
	rd.wait(ctx)
	rd.measure()

	if rd.closes {
		rd.closing.Store(true)
		rd.closeAll()
	}
	rd.stopping.Store(true)
	working.Wait()
	return workers
}

func (rd *round) wait(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, rd.length)
	defer cancel()
	var lulls <-chan time.Time
	for {
		if rd.lulls {
			lulls = time.After(lullEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-rd.run.failed:
			return
		case <-lulls:
			rd.lull.Lock()
			rd.run.beat()
			rd.lull.Unlock()
		}
	}
}

func (rd *round) measure() {
	var now deviceMemory
	for _, g := range rd.rigs {
		s := g.dev.Stats()
		now.reserved, now.pinned = now.reserved+s.ReservedBytes, now.pinned+s.PinnedBytes
	}
	most := &rd.run.held
	most.reserved, most.pinned = max(most.reserved, now.reserved), max(most.pinned, now.pinned)
}

// closeAll has two goroutines race to close each device.
func (rd *round) closeAll() {
	var closers sync.WaitGroup
	for _, g := range rd.rigs {
		for range 2 {
			closers.Go(func() { rd.run.fail(g.dev.Close()) })
		}
	}
	closers.Wait()
	rd.run.beat()
}

// settle checks the devices after the load, and closes them.
func (rd *round) settle(workers []*worker) {
	r := rd.run
	for _, w := range workers {
		if w.residentLedger.submitted > 0 {
			r.resident.ledger.add(w.residentLedger)
		}
	}
	for i, g := range rd.rigs {
		for _, w := range workers {
			g.ledger.add(w.ledgers[i])
		}
		g.unshare()
	}
	if !rd.closes && !r.hasFailed() {
		for _, g := range rd.rigs {
			r.fail(errors.Join(g.checkCounters(), g.checkSharedGraph(), g.dev.WaitIdle(context.Background())))
			r.expect(func() error {
				runtime.GC()
				return g.checkIdle()
			})
		}
	}
	if !rd.resident {
		rd.closeAll()
		for _, g := range rd.rigs {
			r.expect(g.checkClosed)
			if !rd.closes {
				r.expect(g.checkObserver)
			}
		}
	}
	r.expect(r.start.checkReactor)
}

func (rd *round) record(workers []*worker) {
	r := rd.run
	for _, g := range rd.rigs {
		now, before := g.dev.Stats(), g.recorded
		g.recorded = now
		r.mu.Lock()
		r.totals.Ops += now.Submitted - before.Submitted
		r.totals.Completed += now.Completed - before.Completed
		r.totals.Failed += now.Failed - before.Failed
		r.totals.Cancelled += now.Cancelled - before.Cancelled
		r.totals.Fused += now.Fused - before.Fused
		r.mu.Unlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.totals.Rounds++
	for _, w := range workers {
		for _, l := range w.ledgers {
			r.seen.add(l)
		}
		for i, times := range w.acted {
			r.acted[rd.actions[i].item.name] += times
		}
	}
}
