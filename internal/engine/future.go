package engine

import (
	"context"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/custody"
	"github.com/gpuasync/gpuasync/internal/estimate"
	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// A waiter is what a submission's slot holds. Whoever takes it from the slot resolves it.
type waiter interface {
	// stillWaits is false if a cancellation came first, and has now resolved the waiter.
	stillWaits() bool
	// finish gets a submission whose work has ended, and the lane's hold on it.
	// onWaiter says that the caller is not the reactor.
	finish(s *submission, onWaiter bool)
	fail(error)
}

// A future is the waiter of a Submit, with what it takes to cancel it or spin for it.
type future[T any] struct {
	cell   promise.Cell[T]
	op     plan.Op[T] // forgotten on resolving, with the slices and buffers it holds
	dev    *Device
	lane   *lane
	seq    uint64
	since  int64
	takes  estimate.Duration
	ticket reactor.Ticket
	keeper custody.Keeper
	fate   fate
	// downloads is the slices that the op will write, until it resolves.
	downloads *staging.Claim
	// copies is set if downloads may still be written while the op is being issued.
	copies atomic.Pointer[staging.Copies]

	// Of watchContext and unwatchContext, the second to set watchDecided calls stop.
	watchDecided atomic.Bool
	// Of returnToCaller and settle, the second to set countDecided takes the future out of the device's count.
	countDecided atomic.Bool
	stop         func() bool
	ctx          context.Context
	// cancelled is the Done of Submit's context.
	cancelled <-chan struct{}
}

// attach makes f the waiter of s.
func (f *future[T]) attach(s *submission, op plan.Op[T]) {
	f.op, f.dev, f.takes = op, s.dev, s.entry.Takes
	f.cell.SetSource(f)
	f.downloads, s.fate = staging.ClaimDownloads(s.draft.plan.Transfers, &f.cell), &f.fate
	s.ticket = s.dev.cfg.Reactor.Slots.Register(f)
	f.ticket = s.ticket
}

// returnToCaller readies the future for Submit to return.
func (f *future[T]) returnToCaller(ctx context.Context) {
	f.dev.futures.Enter()
	if f.countDecided.Swap(true) {
		f.dev.futures.Leave()
		f.copies.Store(nil)
		return
	}
	// A Shutdown may have found no future pending, so this one must not be either.
	if f.dev.domain.Failure() != nil {
		<-f.cell.Done()
	}
	f.watchContext(ctx)
}

func (f *future[T]) settle(value T, err error) {
	if copies := f.copies.Swap(nil); copies != nil && err != nil {
		copies.Detach(false)
	}
	f.downloads.Release(err)
	f.op, f.downloads = plan.Op[T]{}, nil
	f.cell.Resolve(value, err)
	if f.countDecided.Swap(true) {
		f.dev.futures.Leave()
	}
}

// watchContext has the end of ctx cancel the future.
func (f *future[T]) watchContext(ctx context.Context) {
	switch {
	case ctx.Err() != nil:
		f.Cancel(promise.ContextError(ctx))
	case ctx.Done() != nil:
		f.cancelled = ctx.Done()
		f.ctx, f.stop = ctx, context.AfterFunc(ctx, func() { f.cancel(promise.ContextError(ctx)) })
		if f.watchDecided.Swap(true) {
			f.stop()
			f.ctx, f.stop = nil, nil
		}
	}
}

// unwatchContext is for whoever took the slot. It returns the error of a ctx that ended first.
func (f *future[T]) unwatchContext() (ended error) {
	if f.watchDecided.Swap(true) {
		if !f.stop() {
			ended = promise.ContextError(f.ctx)
		}
		f.ctx, f.stop = nil, nil
	}
	return ended
}

func (f *future[T]) stillWaits() bool {
	ended := f.unwatchContext()
	if ended != nil {
		f.lane.counts.resolved[Cancelled].Add(1)
		f.fail(f.op.Node().Failed(ended))
	}
	return ended == nil
}

// copyInlineBytes is the most that a spinning waiter copies out itself.
const copyInlineBytes = 64 << 10

func (f *future[T]) finish(s *submission, onWaiter bool) {
	if s.delivers && (!onWaiter || s.draft.copies.Bytes() > copyInlineBytes) {
		go f.resolve(s)
	} else {
		f.resolve(s)
	}
}

func (f *future[T]) resolve(s *submission) {
	pause.Here()
	var freeResult func()
	if s.delivers {
		freeResult = s.draft.plan.FreeResult(s.draft.outputs)
	}
	deliver(context.Background(), s, f.op, func(value T, err error) {
		if err == nil && freeResult != nil {
			f.keeper.Own(freeResult)
		}
		f.settle(value, err)
	})
}

func (f *future[T]) fail(err error) {
	var zero T
	f.settle(zero, err)
}

// cancel loses to a completion that took the slot first.
func (f *future[T]) cancel(cause error) {
	if f.dev.cfg.Reactor.Slots.Take(f.ticket) != nil {
		_ = f.unwatchContext() // either cause will do
		f.lane.counts.resolved[Cancelled].Add(1)
		f.fail(f.op.Node().Failed(cause))
	}
}

// Cancel waits out a copy that won the race, so that afterwards the caller's
// slices are its own again.
func (f *future[T]) Cancel(cause error) {
	f.cancel(cause)
	<-f.cell.Done()
}

// Settle makes an Await that shares Submit's context as safe as Run.
func (f *future[T]) Settle() {
	if isClosed(f.cancelled) {
		<-f.cell.Done()
	}
}

// Keeper lets package future free the buffers of a result that it drops.
func (f *future[T]) Keeper() *custody.Keeper { return &f.keeper }

// Spin polls for the work briefly, before Await parks.
func (f *future[T]) Spin(ctx context.Context) { f.lane.watch.Spin(ctx, f.seq, f.takes) }

// Sprint does the same before a select.
func (f *future[T]) Sprint() { f.lane.watch.Sprint(f.seq, f.since, f.takes) }
