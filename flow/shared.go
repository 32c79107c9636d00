package flow

import (
	"cmp"
	"slices"

	"github.com/gpuasync/gpuasync/internal/resource"
)

// sharedTensors takes the values of one step's outputs, or of the feeds, and picks the ports whose
// tensor has more than one receiver: the port has several wires, or another port's tensor overlaps it.
func (g *Graph) sharedTensors(values map[*port]any) map[*port]bool {
	type sent struct {
		from   *port
		memory *resource.Buffer
	}
	var tensors []sent
	for from, value := range values {
		if h, ok := asHandle(value); ok && h.memory().Len() > 0 {
			tensors = append(tensors, sent{from, h.memory()})
		}
	}
	slices.SortFunc(tensors, func(a, b sent) int {
		return cmp.Or(cmp.Compare(a.memory.ID(), b.memory.ID()), cmp.Compare(a.memory.Span().Off, b.memory.Span().Off))
	})
	end := func(s sent) int { return s.memory.Span().Off + s.memory.Span().Len }

	shared := map[*port]bool{}
	var furthest sent // of the earlier tensors in this allocation, the one that ends last
	for i, t := range tensors {
		overlaps := i > 0 && t.memory.ID() == furthest.memory.ID() && t.memory.Span().Off < end(furthest)
		if overlaps {
			shared[furthest.from] = true
		}
		shared[t.from] = overlaps || len(g.sinks[t.from]) > 1
		if !overlaps || end(t) > end(furthest) {
			furthest = t
		}
	}
	return shared
}
