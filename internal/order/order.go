// Package order finds the hazards between uses of memory, and the edges that they
// need. It takes no lock and makes no driver call: its caller serialises the
// placements that share a device, so edges point only backwards and never form a cycle.
package order

import (
	"slices"
	"sync/atomic"
)

// A Lane runs ops one after another, and counts them as they end.
type Lane struct {
	ID int
	// Counter holds the sequence number of the last op that has ended.
	Counter *atomic.Uint64
	// Issued is the number of the last op whose issuer has finished with it.
	Issued atomic.Uint64
	// Owner is for whoever must make an edge to the lane.
	Owner any
}

// A Point is an op's place on a lane. The zero Point has ended.
type Point struct {
	Lane *Lane
	Seq  uint64
}

// Pending reports whether a later op must still wait for this one. The device can end an op before
// the issuer has noted what the op did, such as zeroing a buffer, so both must be done with it.
func (p Point) Pending() bool {
	return p.Lane != nil && (p.Lane.Counter.Load() < p.Seq || p.Lane.Issued.Load() < p.Seq)
}

// uses is who last used some bytes.
type uses struct {
	write Point
	reads []Point // since the write, at most one for each lane
}

// A History is who last used an allocation. The zero value has no uses.
type History struct {
	whole uses
	parts *partUses // nil unless a part has been used since the whole was last written
	Hint  Hint
}

// BeingWritten reports whether a write to any of part, or if that is nil of the whole, has yet to end.
func (h *History) BeingWritten(part *Part) bool {
	switch {
	case h.whole.write.Pending():
		return true
	case h.parts == nil:
		return false
	case part == nil:
		return slices.ContainsFunc(h.parts.writes, Point.Pending)
	}
	return h.parts.root.beingWritten(part)
}

// A Hint is a recent write. Unlike a History, it may be read and set at any time.
type Hint struct {
	packed atomic.Uint64 // seq<<hintLaneBits | lane+1, in one word so that it cannot tear
}

const (
	hintLaneBits = 8
	hintLaneMask = 1<<hintLaneBits - 1
)

// Set notes a write.
func (h *Hint) Set(write Point) {
	if write.Lane == nil || write.Lane.ID >= hintLaneMask {
		h.packed.Store(0)
		return
	}
	h.packed.Store(write.Seq<<hintLaneBits | uint64(write.Lane.ID+1))
}

// Get is the lane and number of the write, if one is known.
func (h *Hint) Get() (lane int, seq uint64, ok bool) {
	hint := h.packed.Load()
	return int(hint&hintLaneMask) - 1, hint >> hintLaneBits, hint != 0
}

// A Placement gathers what one op must wait for.
type Placement struct {
	At Point
	// Edges are the pending ops of other lanes to wait for, at most one for each lane.
	Edges []Point
	// Follows is the number of the last op of the same lane that this one depends on, or 0.
	Follows uint64
}

// Begin readies p for the op at a point.
func (p *Placement) Begin(at Point) { p.At, p.Edges, p.Follows = at, p.Edges[:0], 0 }

// Use orders the op after the uses in h that it conflicts with, and adds it to h. It uses
// part or, if that is nil, the whole.
func (p *Placement) Use(h *History, part *Part, write bool) {
	if part != nil {
		p.usePart(h, part, write)
		return
	}
	if parts := h.parts; parts != nil {
		if p.afterEach(parts.writes); write {
			p.afterEach(parts.reads)
			h.parts = nil // this op now stands for them all
		}
	}
	p.join(&h.whole, write)
}

func (p *Placement) afterConflicts(u *uses, write bool) {
	if p.After(u.write); write {
		p.afterEach(u.reads)
	}
}

func (p *Placement) join(u *uses, write bool) {
	if p.afterConflicts(u, write); write {
		u.write, u.reads = p.At, u.reads[:0]
	} else {
		u.reads = withLatest(u.reads, p.At)
	}
}

// afterEach takes points that each stand for the earlier ones of their lane.
func (p *Placement) afterEach(latest []Point) {
	for _, point := range latest {
		// By another handle, this very op may have taken the place of an earlier one.
		if point == p.At {
			point.Seq--
		}
		p.After(point)
	}
}

// After orders the op after an earlier one.
func (p *Placement) After(earlier Point) {
	switch {
	case earlier == p.At:
	case earlier.Lane == p.At.Lane:
		p.Follows = max(p.Follows, earlier.Seq)
	case earlier.Pending():
		p.Edges = withLatest(p.Edges, earlier)
	}
}

// withLatest adds p to points, where the latest point of a lane stands for all of them.
func withLatest(points []Point, p Point) []Point {
	for i := range points {
		if points[i].Lane == p.Lane {
			points[i].Seq = max(points[i].Seq, p.Seq)
			return points
		}
	}
	if len(points) == cap(points) {
		points = slices.DeleteFunc(points, func(old Point) bool { return !old.Pending() })
	}
	return append(points, p)
}
