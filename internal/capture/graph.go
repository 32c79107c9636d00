// Package capture records an op as a graph, whose replay is a step of another op.
package capture

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A Graph is a handle to a captured op. Its methods accept a nil or zero Graph.
type Graph struct {
	handle resource.Handle
	body   *body
	name   string
}

type body struct {
	plan     plan.Plan
	launches []*plan.Rebinding // those that have params, in order
	params   map[*plan.Param]bool
	native   driver.Graph // nil if replays enqueue the steps again
	pool     *poolBody    // nil if the graph has none
	// cache is the graph's own, so that no two graphs share a library's workspace.
	cache resource.Cache
}

// New makes a graph of op, which also keeps pool alive if there is one.
func New(s *resource.Store, op *plan.Node, pool *Pool) (*Graph, error) {
	g, err := newGraph(s, op, pool)
	if err != nil {
		return nil, fmt.Errorf("capture %w", op.Failed(err))
	}
	return g, nil
}

func newGraph(s *resource.Store, op *plan.Node, pool *Pool) (*Graph, error) {
	if err := s.Domain.Begin(); err != nil {
		return nil, err
	}
	defer s.Domain.Active.Leave()
	b := new(body)
	if err := b.lay(s, op); err != nil {
		return nil, err
	}

	// Until the handle adopts it, the graph is released like any other resource.
	res := s.Track(resource.Graph, b.destroy)
	for _, u := range b.plan.Uses {
		res.Hold(u.Res)
	}
	g := &Graph{body: b, name: "replay " + op.Name()}
	defer func() {
		if g.handle.Resource() == nil {
			res.Release()
		}
	}()
	if pool != nil {
		poolRes, err := pool.open(nil)
		if err != nil {
			return nil, err
		}
		res.Hold(poolRes)
		b.pool = pool.body
	}
	if capturer, ok := s.Domain.Driver.(driver.Capturer); ok && !b.isSmall() {
		defer s.Domain.BeginCapture()()
		if err := s.Domain.Call(func() error { return b.record(s, capturer) }); err != nil {
			return nil, err
		}
	}
	g.handle.Adopt(res)
	return g, nil
}

// smallGraph is the most steps that are quicker to send along with other ops than as a graph of their own.
const smallGraph = 18

// isSmall reports whether a replay is laid out as the graph's own commands. It can then share a
// batch with other ops, and run beside them.
func (b *body) isSmall() bool {
	return b.plan.Customs == 0 && b.plan.Launches > 0 && len(b.plan.Steps) <= smallGraph
}

// lay checks op and retains what it uses.
func (b *body) lay(s *resource.Store, op *plan.Node) error {
	if err := s.Domain.Require(driver.Graphs, "graphs"); err != nil {
		return err
	}
	p := &b.plan
	if err := p.Lay(op, s); err != nil {
		return err
	}
	if err := p.Uncapturable(); err != nil {
		return err
	}
	if err := p.Retain(); err != nil {
		return err
	}
	b.params = map[*plan.Param]bool{}
	for i := range p.Steps {
		if launch := p.Steps[i].Params(); launch != nil {
			b.launches = append(b.launches, launch)
			for param := range launch.Params() {
				b.params[param] = true
			}
		}
	}
	return nil
}

func (b *body) record(s *resource.Store, capturer driver.Capturer) error {
	capture, err := capturer.BeginCapture()
	if err != nil {
		return err
	}
	defer func() {
		if b.native == nil {
			capture.Abort()
		}
	}()
	if err := b.enqueue(&plan.Cursor{Store: s, Queue: capture, Cache: &b.cache}, capture.LaunchNode); err != nil {
		return err
	}
	native, err := capture.End()
	if err == nil {
		b.native = native
	}
	return err
}

// enqueue gives the steps to the cursor one by one, and those with params to launchNode.
func (b *body) enqueue(c *plan.Cursor, launchNode func(driver.Launch) error) error {
	defer func(was bool) { c.InGraph = was }(c.InGraph)
	c.InGraph = true
	for i := range b.plan.Steps {
		var err error
		switch step, command := &b.plan.Steps[i], &b.plan.Commands[i]; {
		case step.Custom != nil:
			err = enqueueCustom(c, step.Custom)
		case step.Params() != nil:
			err = launchNode(command.Launch)
		default:
			err = command.Enqueue(c.Queue)
		}
		if err != nil {
			return b.plan.InStep(i, err)
		}
	}
	return nil
}

// enqueueCustom gives a step an output of its own each time. In a graph, only sessions have one.
func enqueueCustom(c *plan.Cursor, step *plan.Custom) (err error) {
	var out plan.Output
	if step.Start != nil {
		if out, err = step.Start(context.Background(), c.Store, true); err != nil {
			return err
		}
		c.Adopted = append(c.Adopted, out)
	}
	return step.Enqueue(c, out)
}

func (b *body) destroy() error {
	err := b.cache.Destroy()
	if b.native != nil {
		err = errors.Join(err, b.native.Destroy())
	}
	return err
}

// Close drops the handle's reference.
func (g *Graph) Close() {
	if g != nil {
		g.handle.Drop()
	}
}
