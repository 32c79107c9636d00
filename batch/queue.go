package batch

// Callers never wait for the queue's lock. Under overload thousands arrive and leave at once,
// and a worker that stood in line behind them would leave its GPU idle.
//
// A caller counts its item with one atomic operation, and pushes it on the arrivals with another.
// One who leaves pushes its item on the departures. Whoever next takes the lock enters both in
// the turns. If that must not wait for a worker, the caller marks the queue untidy and tries
// the lock. Each holder looks at that mark after unlocking, so the work is never missed.
//
// Only limit items have a place, and the rest get one in order of arrival. Submit waits for
// that, but an item needs no place to join a batch, or one key could shut out the others.

import (
	"sync"
	"sync/atomic"
)

// closedBit in queue.count makes the queue look full for good.
const closedBit = 1 << 62

type queue[In, Out any] struct {
	limit  int64
	weighs bool // only a delay needs weight

	_        [64]byte
	count    atomic.Int64                  // of all that wait, plus closedBit
	weight   atomic.Int64                  // of all that wait
	arrivals atomic.Pointer[item[In, Out]] // newest first
	_        [64]byte

	departures atomic.Pointer[item[In, Out]]
	untidy     atomic.Bool
	// wanted counts the workers that wait for mu. Callers keep out of their way.
	wanted atomic.Int32

	mu        sync.Mutex
	turns     turns[In, Out]      // mu
	placed    int64               // mu; the items in turns that have a place
	placeless list[item[In, Out]] // mu; the others, in order of arrival
	// listed is whether turns held any item when the lock was last released.
	listed atomic.Bool
}

// add is described at [Batcher.enqueue].
func (q *queue[In, Out]) add(it *item[In, Out], mayWait bool) (admitted <-chan struct{}, err error) {
	ahead, err := q.countOne(mayWait)
	if err != nil {
		return nil, err
	}
	if ahead >= q.limit && it.cell != nil {
		it.admitted = make(chan struct{})
		admitted = it.admitted
	}
	q.addWeight(it.weight)
	push(&q.arrivals, it, &it.nextArrival)
	if admitted != nil { // a place may have come free since the item was counted
		q.untidy.Store(true)
		q.tidy()
	}
	return admitted, nil
}

func (q *queue[In, Out]) countOne(mayWait bool) (ahead int64, err error) {
	for {
		switch ahead = q.count.Load(); {
		case ahead&closedBit != 0:
			return 0, errClosed
		case ahead >= q.limit && !mayWait:
			return 0, errBusy
		case q.count.CompareAndSwap(ahead, ahead+1):
			return ahead, nil
		}
	}
}

// withdraw has an item that has ended taken out of the queue, if it is still there.
func (q *queue[In, Out]) withdraw(it *item[In, Out]) {
	push(&q.departures, it, &it.nextDeparture)
	q.untidy.Store(true)
	q.tidy()
}

// push puts value on a stack. link is the value's pointer to the one below it.
func push[T any](top *atomic.Pointer[T], value *T, link **T) {
	for {
		*link = top.Load()
		if top.CompareAndSwap(*link, value) {
			return
		}
	}
}

func (q *queue[In, Out]) addWeight(weight int) {
	if q.weighs {
		q.weight.Add(int64(weight))
	}
}

// lock is for workers. While the lock is held the arrivals are hidden from waiting, so whoever
// has called unlock or tidy must then look for a worker.
func (q *queue[In, Out]) lock() {
	q.wanted.Add(1)
	q.mu.Lock()
	q.wanted.Add(-1)
	q.catchUp()
}

func (q *queue[In, Out]) unlock() {
	q.listed.Store(!q.turns.empty())
	q.mu.Unlock()
	q.tidy()
}

func (q *queue[In, Out]) tidy() {
	for q.untidy.Load() && q.wanted.Load() == 0 && q.mu.TryLock() {
		q.catchUp()
		q.listed.Store(!q.turns.empty())
		q.mu.Unlock()
	}
}

// catchUp enters the arrivals and departures in the turns.
func (q *queue[In, Out]) catchUp() {
	q.untidy.Store(false)
	// The departures are read first, so that each of those items is among the arrivals or in the turns.
	departed := q.departures.Swap(nil)

	var oldest *item[In, Out]
	for it := q.arrivals.Swap(nil); it != nil; { // reverses the stack
		it.nextArrival, oldest, it = oldest, it, it.nextArrival
	}
	for it := oldest; it != nil; it.nextArrival, it = nil, it.nextArrival {
		q.turns.add(it)
		if q.placed < q.limit {
			q.placed++
			q.admit(it)
		} else {
			q.placeless.append(&it.forPlace, it)
		}
	}

	for departed != nil {
		it := departed
		departed, it.nextDeparture = it.nextDeparture, nil
		if it.group != nil {
			q.turns.remove(it)
			q.vacate(it)
			it.letGo()
		}
	}
}

// vacate passes on the places of items that have been removed from the turns.
func (q *queue[In, Out]) vacate(items ...*item[In, Out]) {
	weight := 0
	for _, it := range items {
		weight += it.weight
		if it.forPlace.listed() {
			q.admit(it)
		} else {
			q.placed--
		}
	}
	for ; q.placed < q.limit && q.placeless.length > 0; q.placed++ {
		q.admit(q.placeless.first())
	}
	q.count.Add(int64(-len(items)))
	q.addWeight(-weight)
}

// admit ends an item's wait for a place.
func (q *queue[In, Out]) admit(it *item[In, Out]) {
	q.placeless.remove(&it.forPlace)
	if it.admitted != nil {
		close(it.admitted)
	}
}

func (q *queue[In, Out]) close() { q.count.Or(closedBit) }

// full is also true of a closed queue. Either way, waiting cannot make a batch larger.
func (q *queue[In, Out]) full() bool { return q.count.Load() >= q.limit }

// length counts the items that have a place.
func (q *queue[In, Out]) length() int { return int(min(q.count.Load()&^closedBit, q.limit)) }

// unused reports whether the queue is open and empty, and drained whether it is closed and empty.
func (q *queue[In, Out]) unused() bool  { return q.count.Load() == 0 }
func (q *queue[In, Out]) drained() bool { return q.count.Load() == closedBit }

// waiting reports whether a worker would find an item.
func (q *queue[In, Out]) waiting() bool { return q.arrivals.Load() != nil || q.listed.Load() }

// mayFill reports, without the lock, whether the items of all keys together would fill a batch.
func (q *queue[In, Out]) mayFill(cfg *Config[In]) bool {
	return q.weight.Load() >= int64(cfg.MaxSize) || q.count.Load() >= int64(cfg.MaxItems)
}
