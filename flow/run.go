package flow

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// Run starts the graph as [Graph.Start] does, and waits for the run to end.
func (g *Graph) Run(ctx context.Context, on Backend, values ...Value) (Outputs, error) {
	// The run ends with ctx. A wait that gave up sooner could miss outputs to free.
	return g.Start(ctx, on, values...).Await(context.Background())
}

// Start starts the graph with a value for each feed, and returns without waiting for
// any step. The future has the unconsumed outputs once every step has returned and
// all the work that they submitted has ended. Until then, do not write to the inputs.
//
// If a step or one of its ops fails or panics, or ctx ends, no further step starts,
// and the context of the other steps and their ops ends. Once those steps have
// returned, the future fails with the first error, which names its step. It does
// not wait for the cancelled ops, which keep their memory alive until they end.
// A panic in a run that has already stopped goes to [slog]'s default logger.
//
// Cancelling the future stops the run in the same way, but resolves it at once
// with a plain cancellation. If the run finished first its outputs stand, and are
// still the caller's to free.
func (g *Graph) Start(ctx context.Context, on Backend, values ...Value) *future.Future[Outputs] {
	outcome := newOutcome()
	r, err := g.newRun(ctx, on, values)
	if err != nil {
		outcome.cell.Fail(fmt.Errorf("run flow: %w", err))
		return outcome.future()
	}
	r.ctx, r.cancel = context.WithCancel(ctx)
	outcome.callerDone, outcome.stop = ctx.Done(), r.cancel
	r.outcome = outcome
	go r.execute()
	return outcome.future()
}

// A run is one execution of a graph.
type run struct {
	graph   *Graph
	backend Backend
	outcome *outcome
	ctx     context.Context
	cancel  context.CancelFunc
	// active counts the steps that are running and the ops that have not resolved.
	active sync.WaitGroup

	mu sync.Mutex
	// waiting holds the inputs that have reached each step. The handles there and
	// in outputs are the run's own, one for each wire.
	waiting []map[*port]any // mu
	outputs Outputs         // mu
	err     error           // mu; the first
}

func (g *Graph) newRun(ctx context.Context, on Backend, values []Value) (*run, error) {
	switch {
	case g == nil:
		return nil, invalid("nil graph")
	case ctx == nil:
		return nil, invalid("nil context")
	case on.resident && on.dev == nil:
		return nil, invalid("nil device")
	}
	if err := g.checkValues(values); err != nil {
		return nil, err
	}
	r := &run{graph: g, backend: on, waiting: make([]map[*port]any, len(g.steps)), outputs: Outputs{}}
	for i := range r.waiting {
		r.waiting[i] = map[*port]any{}
	}
	given := make(map[*port]any, len(values))
	for _, v := range values {
		given[v.feed] = v.value
	}
	shared := g.sharedTensors(given)
	for _, v := range values {
		if _, err := r.deliver(v.feed, v.value, shared[v.feed]); err != nil {
			r.releaseAll()
			return nil, fmt.Errorf("feed %s: %w", v.feed, err)
		}
	}
	return r, nil
}

func (g *Graph) checkValues(values []Value) error {
	given := make(map[*port]bool, len(values))
	for i, v := range values {
		switch {
		case !v.feed.isAmong(g.feeds):
			return invalid("value %d is for %s, which is not a feed of this graph", i, v.feed)
		case given[v.feed]:
			return invalid("feed %s has two values", v.feed)
		}
		given[v.feed] = true
	}
	for _, feed := range g.feeds {
		if !given[feed] {
			return invalid("feed %s has no value", feed)
		}
	}
	return nil
}

func (r *run) execute() {
	defer r.cancel()
	var ready []*Call
	for i := range r.graph.steps {
		ready = r.takeIfReady(ready, i)
	}
	r.start(ready)
	r.active.Wait()

	if r.err != nil {
		r.releaseAll()
		if !r.outcome.cell.Fail(r.err) && errors.Is(r.err, future.ErrPanic) {
			logPanic(r.err)
		}
	} else if !r.outcome.succeed(r.outputs) {
		r.releaseAll() // Cancel won, so nobody will see the outputs
	}
}

// deliver gives value to each input that from is wired to, and returns those inputs.
func (r *run) deliver(from *port, value any, readOnly bool) ([]*port, error) {
	sinks := r.graph.sinks[from]
	for _, in := range sinks {
		own, err := share(value)
		if err != nil {
			return nil, err
		}
		if readOnly {
			own.(handle).memory().MarkSharedInput(true)
		}
		r.waiting[in.step][in] = own
	}
	return sinks, nil
}

// takeIfReady moves a step's inputs to a new call if they have all arrived. It does
// so once for each step.
func (r *run) takeIfReady(ready []*Call, index int) []*Call {
	step, inputs := &r.graph.steps[index], r.waiting[index]
	if inputs == nil || len(inputs) < len(step.inputs) {
		return ready
	}
	r.waiting[index] = nil
	return append(ready, &Call{run: r, step: step, inputs: inputs, outputs: map[*port]any{}, open: true})
}

// publish passes on what a step has set, and returns the calls that this makes ready.
func (r *run) publish(c *Call) (ready []*Call, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared := r.graph.sharedTensors(c.outputs)
	for _, out := range c.step.outputs {
		value, set := c.outputs[out]
		if !set {
			return ready, invalid("output %s was not set", out)
		}
		sinks, err := r.deliver(out, value, shared[out])
		if err != nil {
			return ready, fmt.Errorf("output %s: %w", out, err)
		}
		if len(sinks) == 0 {
			if h, ok := asHandle(value); ok {
				h.memory().MarkSharedInput(false) // no step is left by the time the caller has it
			}
			r.outputs[out.key] = value
			delete(c.outputs, out)
		}
		for _, in := range sinks {
			ready = r.takeIfReady(ready, in.step)
		}
	}
	return ready, nil
}

func (r *run) start(calls []*Call) {
	for _, c := range calls {
		r.active.Go(func() { r.perform(c) })
	}
}

func (r *run) perform(c *Call) {
	var err error
	returned := false
	// Deferred, so that it follows a panic or a runtime.Goexit too.
	defer func() {
		if !returned {
			err = promise.Panicked(recover())
		}
		c.close()
		var ready []*Call
		if err == nil {
			ready, err = r.publish(c)
		}
		if err != nil && !r.fail(c.step, err) && !returned {
			logPanic(c.step.named(err))
		}
		c.releaseAll()
		r.start(ready)
	}()
	if err = r.stopped(); err == nil {
		err = c.step.fn(r.ctx, c)
	}
	returned = true
}

// stopped looks at the future too, because its Cancel reaches ctx only a moment later.
func (r *run) stopped() error {
	if r.outcome.cell.Resolved() {
		r.cancel()
	}
	if r.ctx.Err() != nil {
		return promise.ContextError(r.ctx)
	}
	return nil
}

// fail stops the run, and reports whether err is its first error.
func (r *run) fail(step *Step, err error) (first bool) {
	err = step.named(err)
	r.mu.Lock()
	if first = r.err == nil; first {
		r.err = err
	}
	r.mu.Unlock()
	r.cancel()
	return first
}

// named is err as the run's. The run may have had an effect even if the op that failed had none.
func (s *Step) named(err error) error {
	return fmt.Errorf("step %q: %w", s.id, promise.OfAnotherOp(err))
}

// logPanic is for a panic or runtime.Goexit that the run's future will not carry.
func logPanic(err error) {
	slog.Error("gpuasync: a step of a stopped flow did not return", "error", err)
}

// releaseAll is for when no step is running.
func (r *run) releaseAll() {
	r.outputs.Free()
	for _, inputs := range r.waiting {
		releaseEach(inputs)
	}
}

func releaseEach(values map[*port]any) {
	for _, value := range values {
		release(value)
	}
}
