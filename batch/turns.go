package batch

// This file decides which items make the next batch. It has no lock or clock of its own.
//
// The waiting items of one key are a group, which exists only while it has items. A group
// is either delayed, in a heap by the time at which it is due, or ready. Ready groups get
// one batch each, in turn. A group with urgent items may go out of turn.

import (
	"container/heap"
	"time"
)

const (
	// mostUrgentInARow is how many urgent items may pass an ordinary one, as on a device.
	mostUrgentInARow = 8
	// fewKeys is how many keys can be ready and each still be sure of its turn.
	fewKeys = 8
)

type group[In, Out any] struct {
	key              any
	urgent, ordinary list[item[In, Out]] // each in order of arrival
	weight           int
	passes           int // urgent items taken in a row while an ordinary one of this key waited

	due              time.Time // the earliest of its items', while delayed
	heapIndex        int       // -1 unless delayed
	turn, urgentTurn node[group[In, Out]]
}

func (g *group[In, Out]) length() int { return g.urgent.length + g.ordinary.length }

func (g *group[In, Out]) lineOf(it *item[In, Out]) *list[item[In, Out]] {
	if it.urgent {
		return &g.urgent
	}
	return &g.ordinary
}

// nextLine is the line that gives a batch its next item.
func (g *group[In, Out]) nextLine() *list[item[In, Out]] {
	if g.ordinary.length == 0 || g.urgent.length > 0 && g.passes < mostUrgentInARow {
		return &g.urgent
	}
	return &g.ordinary
}

// tooLateFor reports whether even the group's newest item would expire before end.
func (g *group[In, Out]) tooLateFor(end time.Time) bool {
	return g.urgent.length == 0 && g.ordinary.last().expiresBy(end)
}

type turns[In, Out any] struct {
	cfg    *Config[In]
	groups map[any]*group[In, Out]
	// latest saves looking up the key of most items. It may be empty, and is then reused.
	latest *group[In, Out]

	delayed       byDue[In, Out]
	ready, urgent list[group[In, Out]] // those in urgent are in ready too
	passes        int                  // urgent items taken out of turn since a group last had its turn
}

func (t *turns[In, Out]) empty() bool { return t.ready.length == 0 && len(t.delayed) == 0 }

func (t *turns[In, Out]) groupFor(key any) *group[In, Out] {
	if t.latest != nil && t.latest.length() > 0 && t.latest.key == key {
		return t.latest
	}
	g := t.groups[key]
	if g == nil {
		if g = t.latest; g == nil || g.length() > 0 {
			g = new(group[In, Out])
		}
		*g = group[In, Out]{key: key, heapIndex: -1}
		t.groups[key] = g
	}
	t.latest = g
	return g
}

func (t *turns[In, Out]) add(it *item[In, Out]) {
	g := t.groupFor(it.key)
	it.group = g
	g.lineOf(it).append(&it.inLine, it)
	g.weight += it.weight
	if g.turn.listed() || t.needsNoDelay(g) {
		t.makeReady(g)
	} else {
		t.delayUntil(g, it.due)
	}
}

// remove forgets the item's group too, if that leaves the group empty.
func (t *turns[In, Out]) remove(it *item[In, Out]) {
	g := it.group
	it.group = nil
	g.lineOf(it).remove(&it.inLine)
	g.weight -= it.weight
	if g.urgent.length == 0 {
		t.urgent.remove(&g.urgentTurn)
	}
	if g.length() == 0 {
		t.endDelay(g)
		t.ready.remove(&g.turn)
		delete(t.groups, g.key)
		g.key = nil
	}
}

func (t *turns[In, Out]) needsNoDelay(g *group[In, Out]) bool {
	return t.cfg.MaxDelay == 0 || g.urgent.length > 0 || g.weight >= t.cfg.MaxSize || g.length() >= t.cfg.MaxItems
}

func (t *turns[In, Out]) makeReady(g *group[In, Out]) {
	t.endDelay(g)
	t.ready.append(&g.turn, g)
	if g.urgent.length > 0 {
		t.urgent.append(&g.urgentTurn, g)
	}
}

// delayUntil never makes a delay longer.
func (t *turns[In, Out]) delayUntil(g *group[In, Out], due time.Time) {
	switch {
	case g.heapIndex < 0:
		g.due = due
		heap.Push(&t.delayed, g)
	case due.Before(g.due):
		g.due = due
		heap.Fix(&t.delayed, g.heapIndex)
	}
}

func (t *turns[In, Out]) endDelay(g *group[In, Out]) {
	if g.heapIndex >= 0 {
		heap.Remove(&t.delayed, g.heapIndex)
	}
}

// ripen makes ready the groups that are due. In a hurry it sees to it that one is ready.
func (t *turns[In, Out]) ripen(now time.Time, hurry bool) {
	for len(t.delayed) > 0 && (!t.delayed[0].due.After(now) || hurry && t.ready.length == 0) {
		t.makeReady(t.delayed[0])
	}
}

// choose picks the ready group for a batch that is likely to end at the given time.
func (t *turns[In, Out]) choose(end time.Time) (g *group[In, Out], inTurn bool) {
	if t.urgent.length > 0 && t.passes < mostUrgentInARow {
		return t.urgent.first(), t.urgent.first() == t.ready.first()
	}
	// When a round of all the keys takes longer than the deadlines, every turn would come just
	// too late. Among a few keys none is skipped, as end may come from a much slower key.
	if t.ready.length > fewKeys {
		for left := t.ready.length; left > 0 && t.ready.first().tooLateFor(end); left-- {
			t.endTurn(t.ready.first())
		}
	}
	return t.ready.first(), true
}

// endTurn puts what is left of a group behind the other ready groups.
func (t *turns[In, Out]) endTurn(g *group[In, Out]) {
	t.ready.remove(&g.turn)
	t.urgent.remove(&g.urgentTurn)
	if g.length() > 0 {
		t.makeReady(g)
	}
}

// delayRest makes the items that a batch left behind wait out their own delays.
func (t *turns[In, Out]) delayRest(g *group[In, Out]) {
	if g.length() == 0 || t.needsNoDelay(g) {
		return
	}
	t.ready.remove(&g.turn)
	for n := g.ordinary.head; n != nil; n = n.next {
		t.delayUntil(g, n.value.due)
	}
}

// take removes the items of the next batch and appends them to taken. Items that it finds
// expired go to expired instead. A group must be ready, and end is when the batch is likely to end.
func (t *turns[In, Out]) take(now, end time.Time, taken, expired []*item[In, Out]) (_, _ []*item[In, Out]) {
	g, inTurn := t.choose(end)
	room := t.cfg.MaxSize
	for g.length() > 0 && len(taken) < t.cfg.MaxItems {
		line := g.nextLine()
		it := line.first()
		// Under overload, each item would reach the head just before its deadline, and miss it.
		// So the newest go instead, and the oldest stay in case room turns up in time.
		crowded := g.weight > room || len(taken)+g.length() > t.cfg.MaxItems
		if crowded && it.expiresBy(end) && !it.expired(now) {
			it = line.last()
		}
		if it.expired(now) {
			t.remove(it)
			expired = append(expired, it)
			continue
		}
		if it.weight > room {
			break
		}
		t.remove(it)
		taken, room = append(taken, it), room-it.weight
		if it.urgent && g.ordinary.length > 0 {
			g.passes++
		} else {
			g.passes = 0
		}
		if it.urgent {
			t.passes++
		}
	}
	if inTurn {
		t.passes = 0
	}
	t.endTurn(g)
	t.delayRest(g)
	return taken, expired
}

// byDue is a [heap.Interface].
type byDue[In, Out any] []*group[In, Out]

func (h byDue[In, Out]) Len() int           { return len(h) }
func (h byDue[In, Out]) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h byDue[In, Out]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *byDue[In, Out]) Push(value any) {
	g := value.(*group[In, Out])
	g.heapIndex = len(*h)
	*h = append(*h, g)
}

func (h *byDue[In, Out]) Pop() any {
	last := len(*h) - 1
	g := (*h)[last]
	(*h)[last], g.heapIndex = nil, -1
	*h = (*h)[:last]
	return g
}
