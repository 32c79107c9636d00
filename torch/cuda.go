package torch

// A model on a GPU runs in one of two ways. A direct run calls PyTorch, which takes several
// microseconds for each kernel. A replay launches a graph that was captured from such a run.
// A shape is run directly the first time, which also loads its kernels, and replayed after that.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	maxSlots  = 4
	maxShapes = 256
	// maxFailedCaptures in a row show that a model cannot be captured. One alone may have been
	// ruined by another thread.
	maxFailedCaptures = 3
)

// A gpuRunner's fields are guarded by its allocator's mu.
type gpuRunner struct {
	*allocator
	thread *thread
	model  *container

	slots          []*slot
	shapes         map[string]*shape // those that have run
	capturedIn     int               // the allocator's generation that the graphs are of
	failedCaptures int
	clock          int // counts runs
}

// A slot is scratch memory for one run at a time: all that PyTorch has allocated for one stream.
// Its direct runs and its graphs, of whatever shape, share that memory. Runs in different slots
// overlap, and share the weights.
type slot struct {
	index  int
	stream uintptr
	// done is an event behind the slot's last run, which was for the stream lane.
	done, lane uintptr
	lastUsed   int
}

type shape struct {
	graphs   [maxSlots]*captured
	lastUsed int
}

// captured is a graph, and where in its slot's memory it takes and leaves each tensor.
type captured struct {
	executable      uintptr
	inputs, outputs []uintptr
}

// A request is a call with its buffers, and the stream of the lane that the op is on.
type request struct {
	*call
	lane            uintptr
	inputs, outputs []deviceRange
}

func loadOnGPU(lib *libtorch, file string, sig *signature, ordinal int) (runner, error) {
	a, err := allocatorOf(lib, ordinal)
	if err != nil {
		return nil, err
	}
	r := &gpuRunner{allocator: a, thread: startThread(), shapes: map[string]*shape{}}
	if sig.usesHost {
		r.failedCaptures = maxFailedCaptures
	}
	if err := r.load(file, sig); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *gpuRunner) load(file string, sig *signature) error {
	d := r.driver
	if err := r.thread.do(func() error { return d.call(d.setContext, r.context) }); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watch(r.thread, func() (err error) {
		r.model, err = openContainer(r.lib, file, sig, r.at)
		if err != nil && r.wasOutOfMemory() {
			r.releaseIdle() // the weights do not come from the allocator, so it has not made room
			r.model, err = openContainer(r.lib, file, sig, r.at)
		}
		if err != nil {
			return err
		}
		// The weights were copied on the default stream, which no other stream waits for.
		return d.call(d.syncStream, 0)
	})
}

func (r *gpuRunner) run(s *ops.Session, c *call) error {
	req, err := r.newRequest(s, c)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	sl, err := r.takeSlot(req.lane)
	if err != nil {
		return err
	}
	if g := r.graphFor(c, sl); g != nil {
		return r.replay(g, sl, req)
	}
	if err := r.runDirectly(sl, req); err != nil {
		return err
	}
	r.remember(c)
	return nil
}

func (r *gpuRunner) newRequest(s *ops.Session, c *call) (req request, err error) {
	req.call = c
	if req.lane, err = s.Stream(); err != nil {
		return req, err
	}
	var capturing int32
	if err := r.driver.call(r.driver.isCapturing, req.lane, uintptr(unsafe.Pointer(&capturing))); err != nil {
		return req, err
	}
	if capturing != 0 {
		return req, fmt.Errorf("a model's run %w, as its memory is PyTorch's; Forward captures it by itself", graph.ErrNotCapturable)
	}
	if req.inputs, err = eachTensor(s, c.inputs, (*Tensor).deviceRange); err != nil {
		return req, err
	}
	req.outputs, err = eachTensor(s, c.outputs, (*Tensor).deviceRange)
	return req, err
}

// takeSlot picks a slot, and makes the lane wait for the slot's last run. It prefers the first
// that costs no wait, so that few slots come to have memory and graphs.
func (r *gpuRunner) takeSlot(lane uintptr) (sl *slot, err error) {
	d := r.driver
	free := slices.IndexFunc(r.slots, func(sl *slot) bool { return sl.lane == lane || d.queryEvent.call(sl.done) == 0 })
	switch {
	case free >= 0:
		sl = r.slots[free]
	case len(r.slots) < maxSlots:
		if sl, err = r.addSlot(); err != nil {
			return nil, err
		}
	default:
		sl = slices.MinFunc(r.slots, func(a, b *slot) int { return cmp.Compare(a.lastUsed, b.lastUsed) })
	}
	r.clock++
	sl.lane, sl.lastUsed = lane, r.clock
	// A lane's stream may have been destroyed and its handle reused, so even the same lane waits.
	return sl, d.call(d.waitEvent, lane, sl.done, 0)
}

func (r *gpuRunner) addSlot() (sl *slot, err error) {
	d := r.driver
	sl = &slot{index: len(r.slots)}
	if sl.stream, err = d.create(d.createStream, streamNonBlocking); err != nil {
		return nil, err
	}
	if sl.done, err = d.create(d.createEvent, eventDisableTiming); err != nil {
		d.destroyStream.call(sl.stream)
		return nil, err
	}
	r.slots = append(r.slots, sl)
	return sl, nil
}

// replay launches a graph on the lane itself, with no call to PyTorch.
func (r *gpuRunner) replay(g *captured, sl *slot, req request) (err error) {
	d := r.driver
	defer func() { err = cmp.Or(err, d.call(d.recordEvent, sl.done, req.lane)) }()
	if err := d.copyIn(req.lane, g.inputs, req.inputs); err != nil {
		return err
	}
	if err := d.call(d.launchExecutable, g.executable, req.lane); err != nil {
		return err
	}
	return d.copyOut(req.lane, g.outputs, req.outputs)
}

// runDirectly has PyTorch enqueue the run on the slot's stream, in order with the lane.
func (r *gpuRunner) runDirectly(sl *slot, req request) (err error) {
	d := r.driver
	if err := d.follow(sl.stream, req.lane, sl.done); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, d.follow(req.lane, sl.stream, sl.done)) }()
	fill := func(addresses []uintptr) error { return d.copyIn(sl.stream, addresses, req.inputs) }
	drain := func(addresses []uintptr) error { return d.copyOut(sl.stream, addresses, req.outputs) }
	return r.watch(r.thread, func() error {
		return r.onStream(sl.stream, func() error { return r.model.run(req.call, sl.stream, fill, drain) })
	})
}

// graphFor returns the slot's graph for a call, which it captures if the shape has run before.
// It returns nil if the call is to be run directly.
func (r *gpuRunner) graphFor(c *call, sl *slot) *captured {
	r.dropStaleGraphs()
	known := r.shapes[c.shapes]
	if known == nil {
		return nil
	}
	known.lastUsed = r.clock
	if known.graphs[sl.index] != nil || r.failedCaptures >= maxFailedCaptures {
		return known.graphs[sl.index]
	}
	g, err := r.capture(c, sl)
	known.graphs[sl.index] = g
	if err == nil {
		r.failedCaptures = 0
	} else {
		if !errors.Is(err, devctx.ErrOutOfMemory) {
			r.failedCaptures++
		}
		r.newGeneration() // the failure may have cut a release short, before it reached the canary
	}
	r.dropStaleGraphs() // the new graph too, if memory was released while it was captured
	return known.graphs[sl.index]
}

func (r *gpuRunner) capture(c *call, sl *slot) (*captured, error) {
	d, g := r.driver, new(captured)
	fill := func(addresses []uintptr) error { g.inputs = addresses; return nil }
	drain := func(addresses []uintptr) error { g.outputs = addresses; return nil }
	err := r.watch(r.thread, func() error {
		defer r.silence()() // an error that matters comes again in the direct run
		if err := d.call(d.beginCapture, sl.stream, captureRelaxed); err != nil {
			return err
		}
		runErr := r.onStream(sl.stream, func() error { return r.model.run(c, sl.stream, fill, drain) })
		executable, endErr := d.endGraph(sl.stream)
		g.executable = executable
		return cmp.Or(runErr, endErr)
	})
	if err != nil {
		r.destroy(g)
		return nil, err
	}
	return g, nil
}

// remember notes that a shape has run. If there is no room, it forgets the one unused for longest.
func (r *gpuRunner) remember(c *call) {
	if r.shapes[c.shapes] != nil {
		return
	}
	if len(r.shapes) == maxShapes {
		oldest, when := "", r.clock
		for key, s := range r.shapes {
			if s.lastUsed < when {
				oldest, when = key, s.lastUsed
			}
		}
		r.dropGraphs(r.shapes[oldest])
		delete(r.shapes, oldest)
	}
	r.shapes[c.shapes] = &shape{lastUsed: r.clock}
}

// dropStaleGraphs drops every graph, if PyTorch has released memory since they were captured.
func (r *gpuRunner) dropStaleGraphs() {
	if r.capturedIn == r.generation {
		return
	}
	for _, s := range r.shapes {
		r.dropGraphs(s)
	}
	r.capturedIn = r.generation
}

func (r *gpuRunner) dropGraphs(s *shape) {
	for _, g := range s.graphs {
		r.destroy(g)
	}
	clear(s.graphs[:])
}

// destroy is safe while the graph runs: the driver then frees it afterwards.
func (r *gpuRunner) destroy(g *captured) {
	if g != nil && g.executable != 0 {
		r.driver.destroyExecutable.call(g.executable)
	}
}

func (r *gpuRunner) close() {
	defer r.thread.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	// After a fault nothing on the GPU can be freed, and PyTorch would abort if it tried.
	_ = r.thread.do(func() error {
		d := r.driver
		for _, sl := range r.slots {
			if err := d.call(d.syncEvent, sl.done); err != nil {
				return err
			}
		}
		if err := d.call(d.syncStream, 0); err != nil {
			return err
		}
		if r.model != nil {
			r.model.close()
		}
		r.releaseIdle()
		r.dropStaleGraphs()
		for _, sl := range r.slots {
			d.destroyEvent.call(sl.done)
			d.destroyStream.call(sl.stream)
		}
		return nil
	})
}
