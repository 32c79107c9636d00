// Package batch gathers single requests into batches, so that one run of a model
// serves many callers.
//
// Callers hand a [Batcher] one item each, with a context of their own. Whenever a worker
// is free it takes the items that are waiting and calls the batcher's function, which
// reads them from a [Batch], does the work and answers them. So batches are small when
// the load is light, and grow with it.
//
// # Leaving
//
// A caller whose context ends, or who cancels its future, leaves at once and affects no
// other item. Once Run has returned or the future has resolved, nothing touches the item,
// so the caller may reuse whatever it points to.
//
// An error wraps ops.ErrNotStarted only if the item never reached a batch. Items whose
// deadline has passed are dropped before a batch is formed. While more are waiting than
// the batch can hold, and the oldest has too little time left, the newest go first.
package batch

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/batchwatch"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// A Batcher turns items of type In into results of type Out, a batch at a time. It is
// safe for concurrent use.
type Batcher[In, Out any] struct {
	cfg     Config[In]
	fn      func(context.Context, *Batch[In, Out]) error
	detach  func(Out) Out // or nil
	workers []*worker[In, Out]
	exited  sync.WaitGroup
	alarm   *reactor.Alarm // times the delay
	watched batchwatch.Batcher
	spares  sync.Pool // items for Run

	_ [64]byte
	// free has a bit for each worker that nobody has claimed.
	free atomic.Uint64
	// serving has a bit for each worker that has not retired.
	serving atomic.Uint64
	// delaying says that a worker is waiting out the delay, and will take what arrives.
	delaying atomic.Bool
	_        [64]byte

	queue  queue[In, Out]
	counts counts
	pace   pace
}

// New starts a batcher that calls fn for each batch. Call [Batcher.Close] to stop it.
//
// fn reads the items with [Batch.Read] and gives their results with [Batch.Answer]. If it
// returns an error or panics, that fails the items of its batch that have no result yet.
// An error that wraps devctx.ErrDeviceLost or devctx.ErrClosed also retires its worker,
// unless that is the last.
//
// fn's context ends once each item has lost its caller or failed in Read, and has the latest
// of their deadlines. It has no caller's values; [Batch.Context] gives those.
func New[In, Out any](cfg Config[In], fn func(ctx context.Context, b *Batch[In, Out]) error) (*Batcher[In, Out], error) {
	cfg, err := cfg.completed()
	if err != nil {
		return nil, err
	}
	if fn == nil {
		return nil, invalid("nil function")
	}
	b := &Batcher[In, Out]{cfg: cfg, fn: fn, detach: detacher[Out](), alarm: reactor.NewAlarm()}
	b.watched = batchwatch.Batcher{Name: cfg.Name, Workers: cfg.Workers, Batcher: b}
	b.queue.limit, b.queue.weighs = int64(cfg.Queue), cfg.MaxDelay > 0
	b.queue.turns = turns[In, Out]{cfg: &b.cfg, groups: map[any]*group[In, Out]{}}
	b.spares.New = func() any { return &item[In, Out]{batcher: b, wake: make(chan struct{}, 1)} }
	for id := range cfg.Workers {
		w := &worker[In, Out]{batcher: b, id: id, wake: make(chan struct{}, 1)}
		b.workers = append(b.workers, w)
		b.exited.Go(w.serve)
	}
	b.serving.Store(^uint64(0) >> (maxWorkers - cfg.Workers))
	b.free.Store(b.serving.Load())
	return b, nil
}

// Run hands in an item and waits for its result, or until ctx ends. While the queue is
// full it waits for room, in turn.
func (b *Batcher[In, Out]) Run(ctx context.Context, in In) (out Out, err error) {
	if err := b.check(ctx); err != nil {
		return out, err
	}
	it := b.spares.Get().(*item[In, Out])
	if err := it.fill(ctx, in); err != nil {
		return out, err
	}
	if w := b.claimForCaller(); w != nil {
		w.runAlone(it)
		<-it.wake
	} else if _, err := b.enqueue(it, true); err != nil {
		return out, err
	} else if left := it.await(); left {
		err := it.err
		it.letGo()
		return out, err
	}
	out, err = it.out, it.err
	it.recycle()
	return out, err
}

// Submit returns once the item is in the queue, or with a future that has already failed.
// While the queue is full it waits for room, in turn.
//
// Ending ctx or cancelling the future makes the caller leave. The item is the caller's
// again once the future has resolved, as it has when an Await with the same ctx returns. After
// an Await with another context gives up, call Cancel.
func (b *Batcher[In, Out]) Submit(ctx context.Context, in In) *future.Future[Out] {
	return b.submit(ctx, in, true)
}

// TrySubmit is Submit that fails with devctx.ErrBusy rather than wait for room.
func (b *Batcher[In, Out]) TrySubmit(ctx context.Context, in In) *future.Future[Out] {
	return b.submit(ctx, in, false)
}

func (b *Batcher[In, Out]) submit(ctx context.Context, in In, mayWait bool) *future.Future[Out] {
	cell := new(promise.Cell[Out])
	it := &item[In, Out]{batcher: b, cell: cell}
	cell.SetSource(it)
	if err := it.submit(ctx, in, mayWait); err != nil {
		cell.Fail(err)
	}
	return (*future.Future[Out])(cell)
}

func (it *item[In, Out]) submit(ctx context.Context, in In, mayWait bool) error {
	b := it.batcher
	if err := b.check(ctx); err != nil {
		return err
	}
	if err := it.fill(ctx, in); err != nil {
		return err
	}
	admitted, err := b.enqueue(it, mayWait)
	if err != nil {
		return err
	}
	leave := func() { it.Cancel(promise.ContextError(ctx)) }
	if admitted != nil {
		select {
		case <-admitted:
		case <-ctx.Done():
			leave()
			return nil
		}
	}
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, leave)
		it.cell.OnResolve(func() { stop() })
	}
	return nil
}

func (b *Batcher[In, Out]) check(ctx context.Context) error {
	switch {
	case b == nil || b.fn == nil:
		return notStarted(invalid("no Batcher; get one from New"))
	case ctx == nil:
		return notStarted(invalid("nil context"))
	case ctx.Err() != nil:
		b.counts.dropped.Add(1)
		return notStarted(promise.ContextError(ctx))
	}
	return nil
}

// enqueue hands over an item. If it is a future's and must wait for room, admitted is
// closed when it has stopped waiting.
func (b *Batcher[In, Out]) enqueue(it *item[In, Out], mayWait bool) (admitted <-chan struct{}, err error) {
	defer b.dispatch()
	delays, cutsDelay := b.cfg.MaxDelay > 0, it.urgent
	if delays {
		shortened := it.setDue()
		cutsDelay = cutsDelay || shortened
	}
	if admitted, err = b.queue.add(it, mayWait); err != nil {
		if errors.Is(err, errBusy) {
			b.counts.busy.Add(1)
		}
		return nil, err
	}
	if delays && (cutsDelay || b.queue.mayFill(&b.cfg)) {
		b.alarm.Ring()
	}
	return admitted, nil
}

// Close refuses new items with devctx.ErrClosed, and returns once those already handed in
// have been served. None of them waits for MaxDelay. Close may be called again, but not by
// the batcher's function.
func (b *Batcher[In, Out]) Close() {
	if b == nil || b.fn == nil {
		return
	}
	b.queue.close()
	b.alarm.Ring()
	b.dispatch()
	b.exited.Wait()
	b.watched.End(nil)
}
