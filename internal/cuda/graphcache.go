package cuda

import (
	"errors"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A stream keeps instantiated graphs of kernel nodes. To fuse launches, it gives a graph of the
// right shape their kernels and arguments, and launches that.

// A shape is the form of a graph: branches of equal depth, side by side, perhaps between a head
// that they all follow and a tail that follows them all. Launches for it are listed in that order:
// the head, each branch from its start to its end, the tail.
type shape struct {
	width, depth int
	head, tail   bool
}

func chainOf(n int) shape { return shape{width: 1, depth: n} }

const (
	// mostVariants bounds the graphs of one shape on one stream.
	mostVariants = 16
	// Building a node costs about as much as changing its kernel buildCost times.
	buildCost = 16
	// mostNodes bounds the nodes of all a stream's graphs. Variants are built only below half of it.
	mostNodes = 4096
	// A graph makes room for another only if it has gone unused for this many launches, so that
	// more shapes than fit cost plain launches and not a build each.
	staleAfter = 1000
	// maxGraphFailures in a row end fusing on a stream. Each costs a build.
	maxGraphFailures = 3
)

type graphCache struct {
	// mu is contended only by a module's Unload.
	mu       sync.Mutex
	byShape  map[shape]*variants
	nodes    int
	launches uint64
	failures int
}

// variants are the graphs of one shape. Giving a node new arguments is cheap, but a new kernel
// costs several times as much, so an order of kernels that recurs often gets a graph of its own.
type variants struct {
	graphs []*cachedGraph
	// seen is a ring of the orders that lately matched no graph.
	seen     [2 * mostVariants]order
	seenNext int
}

// An order is a sequence of kernels, and how many changes of kernel it has cost for want of a graph.
type order struct {
	hash    uint64
	changes int
}

type cachedGraph struct {
	executable
	shape  shape
	size   int    // in nodes
	usedAt uint64 // by graphCache.launches
}

// choose returns the graph that needs the fewest kernels changed, or nil. It also reports whether
// a new graph would be better.
func (c *graphCache) choose(of shape, run []driver.Launch) (best *cachedGraph, build bool) {
	v := c.byShape[of]
	if v == nil {
		return nil, true
	}
	fewest := len(run) + 1
	for _, g := range v.graphs {
		changes := 0
		for i, kernel := range g.kernels {
			// Padding comes and goes with the size of a batch, and is a small part of it.
			if wanted := run[i].(*launch).fn; kernel != wanted && !kernel.padding && !wanted.padding {
				changes++
			}
		}
		if changes == 0 {
			return g, false
		}
		if changes < fewest {
			best, fewest = g, changes
		}
	}
	return best, c.nodes < mostNodes/2 && len(v.graphs) < mostVariants && v.hasPaidForBuild(run, fewest)
}

// hasPaidForBuild notes an order's changes, and reports whether they have by now cost as much as a build would.
func (v *variants) hasPaidForBuild(run []driver.Launch, changes int) bool {
	hash := uint64(len(run))
	for _, l := range run {
		hash = (hash ^ uint64(l.(*launch).fn.handle)) * 0x9e3779b97f4a7c15
		hash ^= hash >> 32
	}
	i := slices.IndexFunc(v.seen[:], func(o order) bool { return o.hash == hash })
	if i < 0 {
		i, v.seenNext = v.seenNext, (v.seenNext+1)%len(v.seen)
		v.seen[i] = order{hash: hash}
	}
	v.seen[i].changes += changes
	return v.seen[i].changes >= buildCost*len(run)
}

// makeRoom reports whether a graph of so many nodes fits, if need be in place of stale ones.
func (c *graphCache) makeRoom(nodes int) bool {
	for _, v := range c.byShape {
		for i := len(v.graphs) - 1; i >= 0 && c.nodes+nodes > mostNodes; i-- {
			if g := v.graphs[i]; c.launches-g.usedAt > staleAfter {
				_ = c.remove(g) // at worst the driver keeps its memory
			}
		}
	}
	return c.nodes+nodes <= mostNodes
}

// add lists a graph that has yet to be built.
func (c *graphCache) add(of shape, nodes int) *cachedGraph {
	if c.byShape == nil {
		c.byShape = map[shape]*variants{}
	}
	if c.byShape[of] == nil {
		c.byShape[of] = new(variants)
	}
	g := &cachedGraph{shape: of, size: nodes}
	c.byShape[of].graphs, c.nodes = append(c.byShape[of].graphs, g), c.nodes+nodes
	return g
}

func (c *graphCache) remove(g *cachedGraph) error {
	v := c.byShape[g.shape]
	v.graphs, c.nodes = slices.DeleteFunc(v.graphs, func(other *cachedGraph) bool { return other == g }), c.nodes-g.size
	if len(v.graphs) == 0 {
		delete(c.byShape, g.shape)
	}
	return g.destroy()
}

func (c *graphCache) drop() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.byShape {
		for _, g := range v.graphs {
			err = errors.Join(err, g.destroy())
		}
	}
	c.byShape, c.nodes = nil, 0
	return err
}
