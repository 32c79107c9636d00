package admit

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

// This file is how a Gate chooses among the ops that it holds: by weighted fair queueing. A line's
// served is the time that its ops have cost, divided by its weight, and the line whose next op
// would leave that the least goes first. So a line that asks for little is never kept waiting long.

const (
	// An urgent line has this many times the weight of its share's other lines.
	urgentParts = 8
	// An op with a distant deadline stands in line as if the deadline were this near.
	longestWait = int64(time.Second)
	// lateness is how long after its work has ended a caller may hear of it.
	lateness = int64(time.Millisecond)
)

// Ops share a line only if none of them could have room while one before it has none.
type lineKey struct {
	tenant              *Share
	stream              *Stream
	class               Class
	urgent, timed, bulk bool
}

type line[T any] struct {
	lineKey
	// late is the ops that were passed over, the latest deadline first.
	inTime, late jobHeap[T]
	served       int64

	// These are set in each pass of Next.
	next *Job[T]
	rank int64
}

func (l *line[T]) len() int { return len(l.inTime) + len(l.late) }

func (l *line[T]) parts() int64 {
	if l.urgent {
		return urgentParts
	}
	return 1
}

// stride is what an op's charge adds to served. A share's lines divide the share's weight.
func (l *line[T]) stride(charge int64) int64 {
	return max(charge*l.tenant.parts/(l.parts()*l.tenant.Weight), 1)
}

func (g *Gate[T]) hold(j *Job[T], now int64) {
	key := lineKey{j.Tenant, j.Stream, j.Class, j.Urgent, j.Deadline != Never, j.Bytes > 0}
	l := g.byKey[key]
	if l == nil {
		l = &line[T]{lineKey: key}
		g.byKey[key], g.lines = l, append(g.lines, l)
	}
	if l.len() == 0 {
		l.served = max(l.served, g.clock)
		l.tenant.parts += l.parts()
	}
	g.turns++
	j.state, j.line, j.turn = held, l, g.turns
	l.inTime.add(j, min(j.Deadline, now+longestWait))
	g.held.Add(1)
}

func (g *Gate[T]) unhold(j *Job[T]) {
	heap.Remove(j.heap, j.index)
	j.line.next = nil // a line outlives its ops, and must not keep them alive
	if l := j.line; l.len() == 0 {
		l.tenant.parts -= l.parts()
	}
	g.held.Add(-1)
}

// Next sends a held op and returns it, or returns nil if none should go yet.
func (g *Gate[T]) Next(now int64) *Job[T] {
	g.due = Never
	g.uncountOverdue(now)
	g.rankLines(now)
	g.passes++
	// What an op lacks is kept from the ops ranked behind it, or a run of smaller ones could starve it.
	var reserved resources
	for _, l := range g.lines {
		j := l.next
		if j == nil {
			break
		}
		if j.Stream != nil && (j.Stream.reservedIn == g.passes || !g.streamHasRoom(j, now)) {
			j.Stream.reservedIn = g.passes
			continue
		}
		if lacks := g.lacking(j, now); lacks != 0 || j.needs()&reserved != 0 {
			reserved |= lacks
			continue
		}
		l.served, g.clock = max(l.served+l.stride(g.charge(&j.Cost)), g.clock), max(g.clock, l.rank)
		g.unhold(j)
		g.send(j, now, true)
		return j
	}
	return nil
}

// rankLines sorts the lines by whose turn it is, the empty ones last.
func (g *Gate[T]) rankLines(now int64) {
	g.lines = slices.DeleteFunc(g.lines, func(l *line[T]) bool {
		// An empty line is kept only while it has had more than its turn.
		spent := l.len() == 0 && l.served <= g.clock
		if spent {
			delete(g.byKey, l.lineKey)
		}
		return spent
	})
	for _, l := range g.lines {
		l.next, l.rank = g.nextOf(l, now), Never
		if l.next == nil {
			continue
		}
		l.rank = max(l.served+l.stride(g.charge(&l.next.Cost)), g.clock)
		if l.urgent {
			l.rank -= g.cfg.Horizon // a head start over other shares too, which a flood soon uses up
		}
	}
	slices.SortStableFunc(g.lines, func(a, b *line[T]) int { return cmp.Compare(a.rank, b.rank) })
}

// nextOf passes over the ops of a line that would miss their deadlines, and returns the op to go next, or nil.
func (g *Gate[T]) nextOf(l *line[T], now int64) *Job[T] {
	ahead := max(g.delay[l.class].note(0, now), g.cfg.Horizon)
	for l.timed && len(l.inTime) > 0 && l.inTime[0].Deadline-now < l.inTime[0].timeNeeded(ahead) {
		j := heap.Pop(&l.inTime).(*Job[T])
		l.late.add(j, -j.Deadline)
	}
	switch {
	case l.len() == 0:
		return nil
	case len(l.late) == 0:
		return l.inTime[0]
	case len(l.inTime) == 0:
		return l.late[0]
	}
	// The delays seen may be those of other ops. So an op that could still be in time goes before one with plenty to spare.
	first, late := l.inTime[0], l.late[0]
	if first.key-now >= RiskFactor*first.timeNeeded(ahead) && late.Deadline-now >= late.timeNeeded(0) {
		return late
	}
	return first
}

// timeNeeded is from the gate until the op's caller has its answer, with a margin.
func (j *Job[T]) timeNeeded(ahead int64) int64 {
	return (ahead+j.Takes)*5/4 + CopyTime(j.Bytes) + lateness
}

// A jobHeap has the least key first and, among equal keys, the op that came first.
type jobHeap[T any] []*Job[T]

func (h *jobHeap[T]) add(j *Job[T], key int64) {
	j.heap, j.key = h, key
	heap.Push(h, j)
}

func (h *jobHeap[T]) Len() int { return len(*h) }

func (h *jobHeap[T]) Less(a, b int) bool {
	x, y := (*h)[a], (*h)[b]
	return x.key < y.key || (x.key == y.key && x.turn < y.turn)
}

func (h *jobHeap[T]) Swap(a, b int) {
	s := *h
	s[a], s[b] = s[b], s[a]
	s[a].index, s[b].index = a, b
}

func (h *jobHeap[T]) Push(job any) {
	j := job.(*Job[T])
	j.index, *h = len(*h), append(*h, j)
}

func (h *jobHeap[T]) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}
