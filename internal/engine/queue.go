package engine

import (
	"cmp"
	"slices"
)

// A waiting op carries what admission needs, so that forming a batch under the
// lane's lock reads one array rather than many records in other cores' caches.
type waiting struct {
	rec          *record // nil once withdrawn
	turn         uint64
	cost, weight int
	tried        bool
}

// A queue is a FIFO from which any op can be withdrawn in logarithmic time.
type queue struct {
	items    []waiting
	first    int // items[first] is live, if there is one
	live     int
	commands int
	tried    int // of the live
	turns    uint64
}

func (q *queue) head() *waiting {
	if q.live == 0 {
		return nil
	}
	return &q.items[q.first]
}

// push returns the turn that withdraws w.
func (q *queue) push(w waiting) uint64 {
	if len(q.items) == cap(q.items) && q.live <= len(q.items)/2 {
		q.items, q.first = slices.DeleteFunc(q.items, func(w waiting) bool { return w.rec == nil }), 0
	}
	q.turns++
	w.turn = q.turns
	q.items = append(q.items, w)
	q.live++
	q.commands += w.cost
	if w.tried {
		q.tried++
	}
	return w.turn
}

func (q *queue) pop() *record { return q.take(q.first) }

func (q *queue) withdraw(turn uint64) bool {
	i, found := slices.BinarySearchFunc(q.items, turn, func(w waiting, turn uint64) int { return cmp.Compare(w.turn, turn) })
	return found && q.items[i].rec != nil && q.take(i) != nil
}

func (q *queue) take(i int) *record {
	r := q.items[i].rec
	q.items[i].rec = nil
	q.commands -= q.items[i].cost
	if q.items[i].tried {
		q.tried--
	}
	if q.live--; q.live == 0 {
		q.items, q.first = q.items[:0], 0
		return r
	}
	for q.items[q.first].rec == nil {
		q.first++
	}
	return r
}
