package batch

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/promise"
)

// A Batch is the items of one call of a batcher's function. It is for one goroutine at a
// time, and is empty once the function has returned.
//
// The first [Batch.Read] numbers the items that it accepts from 0, with no gaps, so a function
// may either append their inputs or store each at its number. They keep those numbers.
type Batch[In, Out any] struct {
	batcher      *Batcher[In, Out]
	members      []member[In, Out] // by number
	key          any
	size, worker int

	length   int  // what Len first said, or -1
	numbered bool // a Read or Answer has begun
	visiting bool // a callback is running

	ctx    batchContext
	cancel context.CancelFunc // nil if ctx ends with an inline caller's
	// waiting counts the items that have not ended.
	waiting atomic.Int64
}

// A member outlasts its item, which the caller may reuse as soon as it has a result.
type member[In, Out any] struct {
	item *item[In, Out] // nil once the batch has ended it
	ctx  context.Context
}

// Len is the number of items, and every item's number is below it. It gives the same answer
// each time, so it includes the items that have left or failed since it was first called.
func (b *Batch[In, Out]) Len() int {
	if b.length < 0 {
		if !b.numbered {
			b.members = slices.DeleteFunc(b.members, func(m member[In, Out]) bool { return m.item.hasEnded() })
		}
		b.length = len(b.members)
	}
	return b.length
}

// Size is the weight of the items when the batch was formed. If the Config has Sizes, it is
// rounded up to one of them or to MaxSize.
func (b *Batch[In, Out]) Size() int { return b.size }

// Key is what the Config's Key gave for each of the items, or nil if it has none.
func (b *Batch[In, Out]) Key() any { return b.key }

// Worker is a number from 0 to Workers-1 that no other running batch has. Use it to
// pick buffers and graphs.
func (b *Batch[In, Out]) Worker() int { return b.worker }

// Context is the context that item i was handed in with, for its values, such as a trace.
// Before the first Read, i counts the items as they stand. If no item has that number,
// Context returns an empty context.
func (b *Batch[In, Out]) Context(i int) context.Context {
	if i < 0 || i >= len(b.members) {
		return context.Background()
	}
	return b.members[i].ctx
}

// Read calls read for each item that is still waiting, in order. An error fails that item
// alone. In the first Read the next item then gets its number, so check an input before storing it.
//
// What in points to may be used only during that call, and a caller who leaves waits for
// the call to return. So read should copy the input and do little else.
func (b *Batch[In, Out]) Read(read func(i int, in In) error) {
	b.visit(false, func(i int, in In) (none Out, err error) { return none, read(i, in) })
}

// Answer calls answer for each item that is still waiting, in order, and gives its caller
// the result at once. As with Read, what in points to may be used only during that call.
//
// The caller gets a copy of each slice in the result, so those may be parts of memory that the
// next batch reuses. Pointers, maps and interfaces are passed on as they are.
func (b *Batch[In, Out]) Answer(answer func(i int, in In) (Out, error)) {
	detach := b.batcher.detach
	if detach == nil {
		b.visit(true, answer)
		return
	}
	b.visit(true, func(i int, in In) (Out, error) {
		out, err := answer(i, in)
		return detach(out), err
	})
}

func (b *Batch[In, Out]) visit(final bool, callback func(int, In) (Out, error)) {
	if b.visiting {
		panic(invalid("Read or Answer was called from the callback of another"))
	}
	closesGaps := !b.numbered
	b.visiting, b.numbered = true, true
	defer func() { b.visiting = false }()

	number := 0
	for i := range b.members {
		b.members[number], b.members[i] = b.members[i], b.members[number]
		accepted := b.show(number, final, callback)
		if accepted || !closesGaps {
			number++
		}
	}
	clear(b.members[number:])
	b.members = b.members[:number]
}

// show gives item i to a callback, and reports false if the item had ended or a Read fails it.
func (b *Batch[In, Out]) show(i int, final bool, callback func(int, In) (Out, error)) (accepted bool) {
	it := b.members[i].item
	if it == nil {
		return false
	}
	out, shown, err := it.lend(i, final, callback)
	if !shown || !final && err == nil {
		return shown
	}
	b.members[i].item = nil
	if final {
		b.waiting.Add(-1) // the function may have more to do with its context
	} else {
		b.callerLeft()
	}
	if err != nil {
		b.batcher.counts.failed.Add(1)
		err = started(err)
	}
	it.deliver(out, err)
	return final
}

// lend shows the item to a callback unless it has ended. An answer or an error ends it.
func (it *item[In, Out]) lend(i int, final bool, callback func(int, In) (Out, error)) (out Out, shown bool, err error) {
	it.mu.Lock()
	defer it.mu.Unlock()
	if it.ended {
		return out, false, nil
	}
	out, err = callback(i, it.in)
	if final || err != nil {
		it.endLocked()
	}
	return out, true, err
}

func (b *Batch[In, Out]) callerLeft() {
	if b.waiting.Add(-1) == 0 && b.cancel != nil {
		b.cancel()
	}
}

// finish fails the items that are still waiting, and empties the batch.
func (b *Batch[In, Out]) finish(err error) {
	err = started(cmp.Or(err, errNoAnswer))
	counts := &b.batcher.counts
	for _, m := range b.members {
		switch {
		case m.item == nil:
		case m.ctx.Err() != nil: // its caller is inline, or about to leave
			m.item.fail(started(promise.ContextError(m.ctx)), &counts.abandoned)
		default:
			m.item.fail(err, &counts.failed)
		}
	}
	clear(b.members)
	b.members, b.length = nil, 0
	if b.cancel != nil {
		b.cancel()
	}
}
