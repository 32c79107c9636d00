package order

import (
	"strconv"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

type placedOp struct {
	at     Point
	edges  []Point
	writes map[int]bool // by the memory used
}

// A schedule is the ops placed so far on a few lanes.
type schedule struct {
	lanes []*Lane
	ops   map[Point]*placedOp
	last  []uint64
}

func newSchedule(lanes int) *schedule {
	s := &schedule{ops: map[Point]*placedOp{}, last: make([]uint64, lanes)}
	for id := range lanes {
		s.lanes = append(s.lanes, &Lane{ID: id, Counter: new(atomic.Uint64)})
	}
	return s
}

// before collects the ops that must end before the one at p starts.
func (s *schedule) before(p Point, found map[Point]bool) map[Point]bool {
	for _, earlier := range append([]Point{{p.Lane, p.Seq - 1}}, s.ops[p].edges...) {
		if earlier.Seq > 0 && !found[earlier] {
			found[earlier] = true
			s.before(earlier, found)
		}
	}
	return found
}

// retire ends a lane's next op, if it could have run.
func (s *schedule) retire(lane *Lane) {
	next := Point{lane, lane.Counter.Load() + 1}
	if s.ops[next] == nil {
		return
	}
	for earlier := range s.before(next, map[Point]bool{}) {
		if earlier.Pending() {
			return
		}
	}
	lane.Issued.Store(lane.Counter.Add(1))
}

func (a *placedOp) conflicts(b *placedOp, overlap func(x, y int) bool) bool {
	for x, writesX := range a.writes {
		for y, writesY := range b.writes {
			if overlap(x, y) && (writesX || writesY) {
				return true
			}
		}
	}
	return false
}

type memory struct {
	history *History
	part    *Part
}

func (a memory) overlaps(b memory) bool {
	return a.history == b.history && (a.part == nil || b.part == nil || max(a.part.Lo, b.part.Lo) < min(a.part.Hi, b.part.Hi))
}

// checkRandomOps wants each op after all that it conflicts with, and an edge only to such an op.
func checkRandomOps(t *rapid.T, memories []memory) {
	overlap := func(x, y int) bool { return memories[x].overlaps(memories[y]) }
	s := newSchedule(3)
	t.Repeat(map[string]func(*rapid.T){
		"retire": func(t *rapid.T) { s.retire(rapid.SampledFrom(s.lanes).Draw(t, "lane")) },
		"sweep": func(*rapid.T) {
			if parts := memories[0].history.parts; parts != nil {
				parts.sweep()
			}
		},
		"place": func(t *rapid.T) {
			lane := rapid.SampledFrom(s.lanes).Draw(t, "lane")
			s.last[lane.ID]++
			op := &placedOp{at: Point{lane, s.last[lane.ID]}, writes: map[int]bool{}}
			var p Placement
			p.Begin(op.at)
			uses := rapid.IntRange(0, 3).Draw(t, "uses")
			for range uses {
				i, write := rapid.IntRange(0, len(memories)-1).Draw(t, "memory"), rapid.Bool().Draw(t, "write")
				op.writes[i] = op.writes[i] || write
				p.Use(memories[i].history, memories[i].part, write)
			}
			op.edges, s.ops[op.at] = p.Edges, op

			before := s.before(op.at, map[Point]bool{})
			for at, other := range s.ops {
				if other != op && at.Pending() && op.conflicts(other, overlap) && !before[at] {
					t.Fatalf("%v does not wait for %v", op.at, at)
				}
				// A lane may reorder the ops of a batch, unless one has an edge or follows another.
				if at == (Point{lane, op.at.Seq - 1}) && at.Pending() && op.conflicts(other, overlap) && len(p.Edges) == 0 && p.Follows != at.Seq {
					t.Fatalf("%v does not follow %v", op.at, at)
				}
			}
			for _, edge := range p.Edges {
				if edge.Lane == lane || !op.conflicts(s.ops[edge], overlap) {
					t.Fatalf("%v waits for %v needlessly", op.at, edge)
				}
			}
			// With several uses, an op that may follow the one before it is taken to.
			if uses == 1 && p.Follows > 0 && !op.conflicts(s.ops[Point{lane, p.Follows}], overlap) {
				t.Fatalf("%v follows %d needlessly", op.at, p.Follows)
			}
		},
	})
}

func TestEdgesAreEnoughAndNeeded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkRandomOps(t, []memory{{history: new(History)}, {history: new(History)}, {history: new(History)}})
	})
}

func TestPartsConflictOnlyWhereTheyOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := new(History)
		memories := []memory{{history: h}}
		for range 12 {
			lo := rapid.IntRange(0, 15).Draw(t, "lo")
			memories = append(memories, memory{h, &Part{Lo: lo, Hi: rapid.IntRange(lo+1, 16).Draw(t, "hi")}})
		}
		checkRandomOps(t, memories)
	})
}

// inFlight places a write of each part in turn, with at most depth of them pending.
func inFlight(h *History, lane *Lane, parts []Part, ops, depth int, each func()) {
	var p Placement
	for i := range ops {
		p.Begin(Point{lane, uint64(i + 1)})
		p.Use(h, &parts[i*7919%len(parts)], true)
		lane.Issued.Store(uint64(i + 1))
		lane.Counter.Store(uint64(max(i+1-depth, 0)))
		each()
	}
}

func evenParts(n int) []Part {
	parts := make([]Part, n)
	for i := range parts {
		parts[i].Lo, parts[i].Hi = i, i+1
	}
	return parts
}

func TestOnlyPartsInFlightAreRemembered(t *testing.T) {
	const depth = 100
	var h History
	inFlight(&h, newSchedule(1).lanes[0], evenParts(100_000), 200_000, depth, func() {
		if n := h.parts.segments + len(h.parts.spare); n > 4*depth {
			t.Fatalf("%d segments are kept for %d ops in flight", n, depth)
		}
	})
}

func BenchmarkAnOpOnOneOfManyParts(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			parts := evenParts(n)
			b.ResetTimer()
			inFlight(new(History), newSchedule(1).lanes[0], parts, b.N, 8, func() {})
		})
	}
}

func TestHint(t *testing.T) {
	var h Hint
	if _, _, ok := h.Get(); ok {
		t.Error("a fresh hint is set")
	}
	h.Set(Point{&Lane{ID: 0}, 1 << 50})
	if lane, seq, ok := h.Get(); lane != 0 || seq != 1<<50 || !ok {
		t.Errorf("got lane %d, number %d, %t", lane, seq, ok)
	}
	h.Set(Point{&Lane{ID: 255}, 7})
	if lane, _, ok := h.Get(); ok {
		t.Errorf("a lane too high to hint at gave %d", lane)
	}
}
