package cuda

import (
	"errors"
	"math/bits"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

const (
	// A run of launches is cut into chains whose lengths are powers of two in this range.
	shortestChain, longestChain = 4, 64

	// maxChainFailures in a row end fusing on a stream. Each costs a build.
	maxChainFailures = 3
)

// errNotNow says that a graph would have to be built at a bad time. Plain launches stand in for it.
var errNotNow = errors.New("the graph is not built yet")

// chains is a stream's graphs of kernels in a row, each built on first use.
type chains struct {
	// mu is contended only by a module's Unload.
	mu       sync.Mutex
	byLength [longestParcel + 1]*chainSet
	nodes    int
	failures int
}

func (c *chains) drop() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, set := range c.byLength {
		if set != nil {
			err = errors.Join(err, set.destroy())
		}
	}
	clear(c.byLength[:])
	c.nodes = 0
	return err
}

// LaunchAll has the effect of Launch on each in turn. The first done are on the stream,
// fused of them in graphs. On an error, launches[done] is the one that failed.
func (s *stream) LaunchAll(launches []driver.Launch, when driver.Conditions) (done, fused int, err error) {
	s.chains.mu.Lock()
	defer s.chains.mu.Unlock()
	for done < len(launches) {
		run := launches[done:]
		run = run[:s.chains.nextRun(run)]
		var refused *launch
		if len(run) >= shortestChain {
			if refused, err = s.launchChain(run, when); err == nil {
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
func (c *chains) nextRun(launches []driver.Launch) int {
	n, most := 0, min(len(launches), longestChain)
	for n < most && launches[n].(*launch).fn.fusable() {
		n++
	}
	if n < shortestChain || c.failures >= maxChainFailures {
		return 1
	}
	return 1 << (bits.Len(uint(n)) - 1)
}

// launchChain enqueues all of run or none. If one launch is to blame, it says which.
func (s *stream) launchChain(run []driver.Launch, when driver.Conditions) (refused *launch, err error) {
	c := &s.chains
	if c.byLength[len(run)] == nil {
		c.byLength[len(run)] = new(chainSet)
	}
	set := c.byLength[len(run)]
	chain := set.choose(run, c.nodes < maxNodes)
	if chain == nil {
		// Now and then a new graph makes the driver wait for every running kernel.
		if when.Lengthy {
			return nil, errNotNow
		}
		if when.Blocking == driver.NonBlocking {
			return nil, errWouldBlock
		}
		defer s.dev.stall()()
		chain = new(executable)
		set.chains, c.nodes = append(set.chains, chain), c.nodes+len(run)
	}
	if refused, err = s.fillChain(chain, run); err == nil {
		err = s.api.LaunchGraph(s.handle, chain.exec)
	}
	if err == nil {
		c.failures = 0
		return nil, nil
	}
	set.chains, c.nodes = slices.DeleteFunc(set.chains, func(other *executable) bool { return other == chain }), c.nodes-len(run)
	if errors.Is(err, driver.ErrOutOfMemory) {
		refused = nil
	} else if refused == nil || refused.reused || refused.fn.padding {
		c.failures++
	}
	return refused, errors.Join(err, chain.destroy())
}

// fillChain gives chain the launches of run, building it if need be.
func (s *stream) fillChain(chain *executable, run []driver.Launch) (refused *launch, err error) {
	if chain.exec != 0 {
		return chain.set(run)
	}
	defer s.api.SetCaptureMode(s.api.Relax())
	chain.api = s.api
	if chain.template, err = s.api.NewGraph(); err != nil {
		return nil, err
	}
	var after []cu.GraphNode
	for i := range run {
		l := run[i].(*launch)
		node, err := s.api.AddKernelNode(chain.template, after, chain.params.of(l))
		if err != nil {
			return l, err
		}
		chain.track(node, l)
		after = append(after[:0], node)
	}
	chain.exec, err = s.api.Instantiate(chain.template)
	return nil, err
}
