package admit

import (
	"cmp"
	"slices"
)

// A Turn names a place in a queue. Turns start at 1.
type Turn uint64

type entry[T comparable] struct {
	op   Op[T]
	turn Turn
	gone bool
}

// A queue is a FIFO from which any op can be withdrawn in logarithmic time.
type queue[T comparable] struct {
	entries []entry[T]
	first   int // entries[first] is live, if any is
	turns   Turn

	live, cost, launches, tried, patient int
}

func (q *queue[T]) head() *Op[T] {
	if q.live == 0 {
		return nil
	}
	return &q.entries[q.first].op
}

func (q *queue[T]) push(op Op[T]) Turn {
	if len(q.entries) == cap(q.entries) && q.live <= len(q.entries)/2 {
		q.entries, q.first = slices.DeleteFunc(q.entries, func(e entry[T]) bool { return e.gone }), 0
	}
	q.turns++
	q.entries = append(q.entries, entry[T]{op: op, turn: q.turns})
	q.count(&op, +1)
	return q.turns
}

func (q *queue[T]) count(op *Op[T], sign int) {
	q.live += sign
	q.cost += sign * op.Cost
	q.launches += sign * int(op.Load.Launches)
	if op.Patient {
		q.patient += sign
	}
	if op.Tried {
		q.tried += sign
	}
}

func (q *queue[T]) pop() Op[T] { return q.take(q.first) }

func (q *queue[T]) withdraw(turn Turn) bool {
	i, found := slices.BinarySearchFunc(q.entries, turn, func(e entry[T], turn Turn) int { return cmp.Compare(e.turn, turn) })
	if !found || q.entries[i].gone {
		return false
	}
	q.take(i)
	return true
}

func (q *queue[T]) take(i int) Op[T] {
	e := &q.entries[i]
	op := e.op
	e.op, e.gone = Op[T]{}, true
	if q.count(&op, -1); q.live == 0 {
		q.entries, q.first = q.entries[:0], 0
		return op
	}
	for q.entries[q.first].gone {
		q.first++
	}
	return op
}
