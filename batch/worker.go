package batch

// A worker is free or claimed. Whoever clears its bit in Batcher.free owns it, and either
// wakes its goroutine or, as an inline caller, does the work itself. A retired worker stays
// claimed for good.
//
// No item is left waiting beside a free worker, because each side announces itself and
// then looks for the other, in dispatch: a caller after it has pushed its item, a worker
// after it has set its bit, and anyone else after holding the queue's lock.

import (
	"context"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/batchwatch"
	"github.com/gpuasync/gpuasync/internal/promise"
)

type worker[In, Out any] struct {
	batcher *Batcher[In, Out]
	id      int
	wake    chan struct{} // closed once the batcher has drained

	// The rest belongs to whoever has claimed the worker.
	retired        bool
	taken, expired []*item[In, Out]  // reused from batch to batch
	members        []member[In, Out] // likewise
	callers        []context.Context // likewise
}

// claim prefers the first workers, whose memory is then warm under a light load.
func (b *Batcher[In, Out]) claim() *worker[In, Out] {
	for {
		free := b.free.Load()
		if free == 0 {
			return nil
		}
		if b.free.CompareAndSwap(free, free&(free-1)) {
			return b.workers[bits.TrailingZeros64(free)]
		}
	}
}

func (b *Batcher[In, Out]) claimForCaller() *worker[In, Out] {
	if !b.cfg.Inline || b.free.Load() == 0 || !b.queue.unused() {
		return nil
	}
	return b.claim()
}

// dispatch wakes a worker if there is one free and work for it, or ends them all if there
// never will be.
func (b *Batcher[In, Out]) dispatch() {
	switch {
	case b.free.Load() == 0 || b.delaying.Load():
	case b.queue.waiting():
		if w := b.claim(); w != nil {
			w.wake <- struct{}{}
		}
	case b.queue.drained() && b.free.CompareAndSwap(b.serving.Load(), 0):
		for _, w := range b.workers {
			close(w.wake)
		}
	}
}

func (w *worker[In, Out]) release() {
	if !w.retired {
		w.batcher.free.Or(1 << w.id)
	}
	w.batcher.dispatch()
}

func (w *worker[In, Out]) serve() {
	drained := false
	defer func() {
		if !drained { // the user's function has called runtime.Goexit, as t.Fatal does
			w.batcher.exited.Go(w.serve)
			w.release()
		}
	}()
	for range w.wake {
		for batch := w.next(); batch != nil; batch = w.next() {
			w.run(batch)
		}
		w.release()
	}
	drained = true
}

// runAlone runs a batch of one on its caller's goroutine.
func (w *worker[In, Out]) runAlone(it *item[In, Out]) {
	defer w.release()
	w.run(w.newBatch(it.ctx, nil, it))
}

// newBatch returns nil if every item's caller has left.
func (w *worker[In, Out]) newBatch(ctx context.Context, cancel context.CancelFunc, items ...*item[In, Out]) *Batch[In, Out] {
	batch := &Batch[In, Out]{batcher: w.batcher, worker: w.id, key: items[0].key, length: -1, cancel: cancel}
	batch.ctx.Context = ctx
	batch.waiting.Store(int64(len(items)))
	w.members, w.callers = w.members[:0], w.callers[:0]
	weight := 0
	for _, it := range items {
		if !it.join(batch) {
			batch.callerLeft()
			continue
		}
		w.members = append(w.members, member[In, Out]{it, it.ctx})
		w.callers = append(w.callers, it.ctx)
		weight += it.weight
	}
	if len(w.members) == 0 {
		return nil
	}
	batch.members, batch.size = w.members, w.batcher.cfg.sizeFor(weight)
	return batch
}

// next forms a batch, or returns nil if there is nothing for this worker to do.
func (w *worker[In, Out]) next() (batch *Batch[In, Out]) {
	b, q := w.batcher, &w.batcher.queue
	for batch == nil && !w.retired && q.waiting() && !b.delaying.Load() {
		q.lock()
		if w.delay() {
			now := time.Now()
			w.taken, w.expired = q.turns.take(now, now.Add(b.pace.allowance()), w.taken, w.expired)
			q.vacate(w.expired...)
			q.vacate(w.taken...)
		}
		q.unlock()
		b.dispatch()

		for _, it := range w.expired {
			it.fail(it.whyExpired(), &b.counts.dropped)
		}
		if len(w.taken) > 0 {
			ctx, cancel := untilLatestDeadline(w.taken)
			batch = w.newBatch(ctx, cancel, w.taken...)
		}
		w.taken, w.expired = slices.Delete(w.taken, 0, len(w.taken)), slices.Delete(w.expired, 0, len(w.expired))
	}
	return batch
}

// delay waits until a batch is due, without the queue's lock meanwhile. It returns false
// if the queue is empty or another worker is delaying.
func (w *worker[In, Out]) delay() (due bool) {
	b, q := w.batcher, &w.batcher.queue
	for !q.turns.empty() && !b.delaying.Load() {
		if b.cfg.MaxDelay > 0 {
			q.turns.ripen(time.Now(), q.full())
		}
		if q.turns.ready.length > 0 {
			return true
		}
		until := q.turns.delayed[0].due
		b.delaying.Store(true)
		q.unlock()
		b.alarm.Wait(until)
		q.lock()
		b.delaying.Store(false)
	}
	return false
}

// run calls the user's function, and then ends the items that it has not.
func (w *worker[In, Out]) run(batch *Batch[In, Out]) {
	b := w.batcher
	b.counts.batches.Add(1)
	b.counts.items.Add(uint64(len(batch.members)))
	b.counts.running.Add(1)
	start := time.Now()
	batch.ctx.watched = batchwatch.Batch{Batcher: &b.watched, Started: start, Size: batch.size, Worker: w.id, Callers: w.callers}
	finish := func(err error) {
		b.counts.running.Add(-1)
		if deviceIsGone(err) {
			w.retire()
		}
		batch.finish(err)
		// A watcher looks into err, whose methods may panic.
		_ = promise.Guard(func() error {
			batch.ctx.watched.End(err)
			return nil
		})
		clear(w.callers)
	}
	promise.Catch(func() {
		err := b.fn(&batch.ctx, batch)
		b.pace.note(time.Since(start), err == nil)
		finish(err)
	}, finish)
}

// retire takes the worker out of use, unless it is the last. A worker without its device fails
// at once, so it would be free for nearly every batch. The last one stays to report the error.
func (w *worker[In, Out]) retire() {
	for !w.retired {
		serving := w.batcher.serving.Load()
		if serving == 1<<w.id {
			return
		}
		w.retired = w.batcher.serving.CompareAndSwap(serving, serving&^(1<<w.id))
	}
}

// A pace is how long batches have lately taken. It follows a slower batch at once, and a quicker
// one by halves. Too long a pace costs little: it changes the order of items and shortens delays.
type pace struct{ nanoseconds atomic.Int64 }

// note is told of a batch. One that failed may have been cut short, so it can only slow the pace.
func (p *pace) note(took time.Duration, succeeded bool) {
	if old := p.nanoseconds.Load(); succeeded || int64(took) > old {
		p.nanoseconds.Store(max(int64(took), (old+int64(took))/2))
	}
}

// allowance is the time to leave for a batch.
func (p *pace) allowance() time.Duration { return time.Duration(p.nanoseconds.Load()) * 3 / 2 }
