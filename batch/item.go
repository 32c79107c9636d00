package batch

// An item waits in the queue, is taken into a batch, and ends. Three parties can end it:
// its caller, by leaving; a worker that finds it expired in the queue; and its batch. The
// first to set ended, under the item's lock, delivers the result.
//
// A batch holds that lock while the user's callback has the item, and skips an item that
// has ended. So a caller who leaves waits for one callback at most, and is then alone
// with its memory.

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/promise"
)

type item[In, Out any] struct {
	// These are set before the item is shared.
	batcher  *Batcher[In, Out]
	ctx      context.Context
	deadline time.Time // or zero
	due      time.Time // when its delay ends; zero without one
	key      any
	weight   int
	urgent   bool

	nextArrival, nextDeparture *item[In, Out]      // its links in the queue's two stacks
	admitted                   chan struct{}       // set if its Submit waits for room
	group                      *group[In, Out]     // queue.mu; nil once it has left the queue
	inLine, forPlace           node[item[In, Out]] // queue.mu; in its group, and among those without a place

	mu    sync.Mutex
	ended bool            // mu
	in    In              // mu
	batch *Batch[In, Out] // mu; the one that took it

	halfFree atomic.Bool // see letGo

	// The result goes to cell if there is one, and else to out and err, which wake publishes.
	cell *promise.Cell[Out]
	wake chan struct{}
	out  Out
	err  error
}

func (it *item[In, Out]) fill(ctx context.Context, in In) error {
	cfg := &it.batcher.cfg
	it.weight = 1
	if cfg.Weight != nil {
		if it.weight = cfg.Weight(in); it.weight < 1 || it.weight > cfg.MaxSize {
			return notStarted(invalid("the item's weight, %d, is not between 1 and MaxSize, %d", it.weight, cfg.MaxSize))
		}
	}
	if cfg.Key != nil {
		it.key = cfg.Key(in)
		if !equalsItself(it.key) {
			return notStarted(invalid("the item's key, of type %T, is not comparable or holds a NaN", it.key))
		}
	}
	it.urgent = cfg.Urgent != nil && cfg.Urgent(in)
	if deadline, ok := ctx.Deadline(); ok {
		it.deadline = deadline
	}
	it.ctx, it.in = ctx, in
	return nil
}

// equalsItself reports whether a map could find the key again.
func equalsItself(key any) (equal bool) {
	defer func() { _ = recover() }() // comparing a slice, map or function panics
	same := key
	return key == same
}

// setDue starts the item's delay, and reports whether its deadline cuts that short. The item
// then waits for half of the time that it can spare, as a batch may be slow or its worker busy.
func (it *item[In, Out]) setDue() (shortened bool) {
	b, now := it.batcher, time.Now()
	delay := b.cfg.MaxDelay
	if !it.deadline.IsZero() {
		delay = min(delay, it.deadline.Add(-b.pace.allowance()).Sub(now)/2)
	}
	it.due = now.Add(delay)
	return delay < b.cfg.MaxDelay
}

func (it *item[In, Out]) expiresBy(t time.Time) bool {
	return !it.deadline.IsZero() && !it.deadline.After(t)
}

// expired looks at the deadline too, because the context's timer may be late.
func (it *item[In, Out]) expired(now time.Time) bool { return it.expiresBy(now) || it.ctx.Err() != nil }

func (it *item[In, Out]) whyExpired() error {
	if it.ctx.Err() == nil {
		return errTooLate
	}
	return notStarted(promise.ContextError(it.ctx))
}

func (it *item[In, Out]) hasEnded() bool {
	it.mu.Lock()
	defer it.mu.Unlock()
	return it.ended
}

// endLocked also lets go of the input, which a future would otherwise keep alive.
func (it *item[In, Out]) endLocked() {
	var none In
	it.ended, it.in = true, none
}

// fail ends the item with err and counts it, unless it has ended.
func (it *item[In, Out]) fail(err error, count *atomic.Uint64) (won bool) {
	it.mu.Lock()
	won = !it.ended
	it.endLocked()
	it.mu.Unlock()
	if won {
		count.Add(1)
		var none Out
		it.deliver(none, err)
	}
	return won
}

// deliver must be the last use of the item, which its caller may then reuse.
func (it *item[In, Out]) deliver(out Out, err error) {
	if it.cell != nil {
		it.cell.Resolve(out, err)
		return
	}
	it.out, it.err = out, err
	it.wake <- struct{}{}
}

// await returns once an item of Run has ended, and reports whether its caller left.
func (it *item[In, Out]) await() (left bool) {
	select {
	case <-it.wake:
	case <-it.ctx.Done():
		left = it.leave(promise.ContextError(it.ctx))
		<-it.wake
	}
	return left
}

// leave ends the item for its caller, and reports whether it was the first to.
func (it *item[In, Out]) leave(cause error) bool {
	it.mu.Lock()
	won, batch := !it.ended, it.batch
	it.endLocked()
	it.mu.Unlock()
	if !won {
		return false
	}
	var none Out
	b := it.batcher
	if batch != nil {
		b.counts.abandoned.Add(1)
		batch.callerLeft()
		it.deliver(none, started(cause))
		return true
	}
	b.counts.dropped.Add(1)
	b.queue.withdraw(it)
	b.dispatch()
	it.deliver(none, notStarted(cause))
	return true
}

// letGo is called by a caller of Run who has left, and by the queue if it finds that item still
// waiting. The second call recycles the item, which under overload saves much of the garbage. If
// a worker took the item first, there is no second call, as the worker may still point to it.
func (it *item[In, Out]) letGo() {
	if it.halfFree.Swap(true) {
		it.recycle()
	}
}

func (it *item[In, Out]) recycle() {
	b := it.batcher
	*it = item[In, Out]{batcher: b, wake: it.wake}
	b.spares.Put(it)
}

// join makes the item a batch's, unless its caller has left.
func (it *item[In, Out]) join(batch *Batch[In, Out]) (joined bool) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.batch = batch
	return !it.ended
}

// Cancel makes the item a [promise.Source].
func (it *item[In, Out]) Cancel(cause error) {
	if !it.leave(cause) {
		<-it.cell.Done()
	}
}

// Settle makes the item a [promise.Follower]: an Await that shares the item's context does not
// return while a callback still has the item.
func (it *item[In, Out]) Settle() {
	if it.ctx.Err() != nil {
		it.Cancel(promise.ContextError(it.ctx))
	}
}

// Spin does nothing: only a worker can bring the result nearer.
func (it *item[In, Out]) Spin(context.Context) {}
