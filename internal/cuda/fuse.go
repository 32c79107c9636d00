package cuda

import (
	"errors"
	"math/bits"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A run of launches is cut into chains whose lengths are powers of two in this range.
const shortestChain, longestChain = 4, 64

// errNotNow says that a graph would have to be built at a bad time, or has no room. Plain launches stand in for it.
var errNotNow = errors.New("the graph is not built yet")

// launchAll has the effect of Launch on each in turn. The first done are on the stream,
// fused of them in graphs. On an error, launches[done] is the one that failed.
func (s *stream) launchAll(launches []driver.Launch, when driver.Conditions) (done, fused int, err error) {
	s.graphs.mu.Lock()
	defer s.graphs.mu.Unlock()
	for done < len(launches) {
		run := launches[done:]
		run = run[:s.graphs.nextRun(run)]
		var refused *launch
		if len(run) >= shortestChain {
			if refused, err = s.launchGraph(chainOf(len(run)), nil, run, when); err == nil {
				done, fused = done+len(run), fused+len(run)
				continue
			}
			if isLost(err) || errors.Is(err, errWouldBlock) {
				return done, fused, err
			}
		}
		for _, l := range run {
			if err := s.launchOne(l.(*launch), when); err != nil {
				return done, fused, err
			}
			// suspect is a launch that a parcel's graph has refused.
			if done++; l == driver.Launch(s.suspect) {
				refused = s.suspect
			}
		}
		// The launch was sound, so it is the kernel that graphs refuse.
		if refused != nil {
			refused.fn.unfusable.Store(true)
		}
	}
	return done, fused, nil
}

func (s *stream) launchOne(l *launch, when driver.Conditions) error {
	if !l.fn.cold.Load() {
		return s.Launch(l)
	}
	if when.Blocking == driver.NonBlocking {
		return errWouldBlock
	}
	defer s.dev.stall()()
	err := s.Launch(l)
	l.fn.cold.Store(err != nil)
	return err
}

// nextRun is the length of the longest chain that launches begin with, or 1.
func (c *graphCache) nextRun(launches []driver.Launch) int {
	n, most := 0, min(len(launches), longestChain)
	for n < most && launches[n].(*launch).fn.fusable() {
		n++
	}
	if n < shortestChain || c.failures >= maxGraphFailures {
		return 1
	}
	return 1 << (bits.Len(uint(n)) - 1)
}

// launchGraph enqueues first, unless that is nil, and then all of run or none. If one launch of run is to blame, it says which.
func (s *stream) launchGraph(of shape, first *launch, run []driver.Launch, when driver.Conditions) (refused *launch, err error) {
	c := &s.graphs
	c.launches++
	g, build := c.choose(of, run)
	// Now and then a new graph makes the driver wait for every running kernel.
	switch {
	case build && !when.Lengthy && c.makeRoom(len(run)):
		if when.Blocking == driver.NonBlocking {
			return nil, errWouldBlock
		}
		defer s.dev.stall()()
		g = c.add(of, len(run))
		refused, err = s.build(g, run)
	case g == nil:
		return nil, errNotNow
	default:
		refused, err = g.set(run)
	}
	if err == nil {
		err = g.launch(s.handle, first)
	}
	if err == nil {
		c.failures, g.usedAt = 0, c.launches
		return nil, nil
	}
	if errors.Is(err, driver.ErrOutOfMemory) {
		refused = nil
	} else if refused == nil || refused.reused || refused.fn.padding {
		c.failures++
	}
	return refused, errors.Join(err, c.remove(g))
}

// build instantiates g with the launches of run.
func (s *stream) build(g *cachedGraph, run []driver.Launch) (refused *launch, err error) {
	defer s.api.SetCaptureMode(s.api.Relax())
	g.executable = s.dev.newExecutable()
	g.straight = g.shape.width == 1
	if g.template, err = s.api.NewGraph(); err != nil {
		return nil, err
	}
	// add makes the next launch a node that follows others, and returns that node alone.
	add := func(after []cu.GraphNode) []cu.GraphNode {
		if err != nil {
			return nil
		}
		refused = run[len(g.nodes)].(*launch)
		var node cu.GraphNode
		node, err = s.api.AddKernelNode(g.template, after, g.params.of(refused))
		g.track(node, refused)
		return []cu.GraphNode{node}
	}
	var head, ends []cu.GraphNode
	if g.shape.head {
		head = add(nil)
	}
	for range g.shape.width {
		end := head
		for range g.shape.depth {
			end = add(end)
		}
		ends = append(ends, end...)
	}
	if g.shape.tail {
		add(ends)
	}
	if err != nil {
		return refused, err
	}
	g.exec, err = s.api.Instantiate(g.template)
	return nil, err
}
