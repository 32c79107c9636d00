package batch

// A million callers a second would spend their time on a lock, so they take none. Each
// reserves a place with one atomic operation, and pushes its item on the inbox with
// another. Whoever next holds the lock moves the inbox to the turns, in order of arrival.
//
// A caller who finds no place takes the lock, and its item waits for one. Places are given
// up only under the lock, and go straight to those items, so a newcomer cannot pass them.
// An item needs no place to join a batch, or one key could shut out the rest by filling the queue.

import (
	"sync"
	"sync/atomic"
)

// closedBit in queue.places makes the queue look full for good.
const closedBit = 1 << 62

type queue[In, Out any] struct {
	limit  int64
	weighs bool // only a delay needs weight

	_      [64]byte
	places atomic.Int64                  // reserved, plus closedBit
	inbox  atomic.Pointer[item[In, Out]] // newest first
	weight atomic.Int64                  // of all that wait
	_      [64]byte

	mu        sync.Mutex
	turns     turns[In, Out]      // mu
	placeless list[item[In, Out]] // mu; in order of arrival
	// listed is whether turns held any item when the lock was last released.
	listed atomic.Bool
}

func (q *queue[In, Out]) reserve() bool {
	for {
		taken := q.places.Load()
		if taken >= q.limit {
			return false
		}
		if q.places.CompareAndSwap(taken, taken+1) {
			return true
		}
	}
}

// add is described at [Batcher.enqueue].
func (q *queue[In, Out]) add(it *item[In, Out], mayWait bool) (admitted <-chan struct{}, err error) {
	if !q.reserve() {
		if !mayWait && !q.closed() {
			return nil, errBusy
		}
		return q.addUnderLock(it)
	}
	q.addWeight(it.weight)
	for {
		it.older = q.inbox.Load()
		if q.inbox.CompareAndSwap(it.older, it) {
			return nil, nil
		}
	}
}

func (q *queue[In, Out]) addUnderLock(it *item[In, Out]) (admitted <-chan struct{}, err error) {
	q.lock()
	defer q.unlock()
	if q.closed() {
		return nil, errClosed
	}
	if !q.reserve() {
		q.placeless.append(&it.forPlace, it)
		if it.cell != nil {
			it.admitted = make(chan struct{})
		}
	}
	q.turns.add(it)
	q.addWeight(it.weight)
	return it.admitted, nil
}

func (q *queue[In, Out]) addWeight(weight int) {
	if q.weighs {
		q.weight.Add(int64(weight))
	}
}

// lock also empties the inbox. Meanwhile those items are hidden from waiting, so whoever
// unlocks must then look for a worker.
func (q *queue[In, Out]) lock() {
	q.mu.Lock()
	// Reverse the chain, so that each item's link leads to the next newer one.
	var oldest *item[In, Out]
	for it := q.inbox.Swap(nil); it != nil; {
		it.older, oldest, it = oldest, it, it.older
	}
	for it := oldest; it != nil; {
		q.turns.add(it)
		it.older, it = nil, it.older
	}
}

func (q *queue[In, Out]) unlock() {
	q.listed.Store(!q.turns.empty())
	q.mu.Unlock()
}

// vacate passes on the places of items that have been removed from the turns.
func (q *queue[In, Out]) vacate(items ...*item[In, Out]) {
	places, weight := 0, 0
	for _, it := range items {
		weight += it.weight
		if it.forPlace.listed() {
			q.admit(it)
		} else {
			places++
		}
	}
	for ; places > 0 && q.placeless.length > 0; places-- {
		q.admit(q.placeless.first())
	}
	q.places.Add(int64(-places))
	q.addWeight(-weight)
}

// admit ends an item's wait for a place.
func (q *queue[In, Out]) admit(it *item[In, Out]) {
	q.placeless.remove(&it.forPlace)
	if it.admitted != nil {
		close(it.admitted)
	}
}

// withdraw takes the item out of the queue if it is there, or else returns its batch, if any.
func (q *queue[In, Out]) withdraw(it *item[In, Out]) *Batch[In, Out] {
	q.lock()
	defer q.unlock()
	if it.group != nil {
		q.turns.remove(it)
		q.vacate(it)
	}
	return it.batch
}

// close takes the lock so that nobody starts to wait for a place after it.
func (q *queue[In, Out]) close() {
	q.lock()
	defer q.unlock()
	q.places.Or(closedBit)
}

func (q *queue[In, Out]) closed() bool { return q.places.Load()&closedBit != 0 }

// full is also true of a closed queue. Either way, waiting cannot make a batch larger.
func (q *queue[In, Out]) full() bool { return q.places.Load() >= q.limit }

func (q *queue[In, Out]) length() int { return int(q.places.Load() &^ closedBit) }

// unused reports whether the queue is open and empty, and drained whether it is closed and empty.
func (q *queue[In, Out]) unused() bool  { return q.places.Load() == 0 }
func (q *queue[In, Out]) drained() bool { return q.places.Load() == closedBit }

// waiting reports whether a worker would find an item.
func (q *queue[In, Out]) waiting() bool { return q.inbox.Load() != nil || q.listed.Load() }

// mayFill reports, without the lock, whether the items of all keys together would fill a batch.
func (q *queue[In, Out]) mayFill(cfg *Config[In]) bool {
	return q.weight.Load() >= int64(cfg.MaxSize) || q.places.Load() >= int64(cfg.MaxItems)
}
