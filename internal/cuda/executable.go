package cuda

import (
	"cmp"
	"errors"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// An executable is a graph whose kernel nodes can be changed between launches.
// Its owner does the locking.
type executable struct {
	api *cu.API
	// nothing is a launch that has no effect, or nil if the GPU has no helpers.
	nothing *launch
	// template outlives instantiation because the nodes belong to it.
	template cu.Graph
	exec     cu.GraphExec
	nodes    []cu.GraphNode
	// current is what each node is set to, or nil if that is unknown. Launches
	// that are not reused never change, and these references stop their addresses being reused, so
	// an equal pointer means that there is nothing to set.
	current []*launch
	kernels []*function // of current, side by side for comparing
	// changed says that the GPU has yet to get some node's arguments.
	changed bool
	// straight says that the graph is known to be one chain, with no branches.
	straight bool
	params   paramsBuffer
}

func (d *device) newExecutable() executable {
	e := executable{api: d.api}
	if d.helpers != nil {
		e.nothing = &d.helpers.nothing
	}
	return e
}

func (e *executable) track(node cu.GraphNode, l *launch) {
	e.nodes, e.current, e.kernels = append(e.nodes, node), append(e.current, l), append(e.kernels, l.fn)
	e.changed = true
}

// set gives each node its launch. On an error, it returns the launch refused.
func (e *executable) set(launches []driver.Launch) (refused *launch, err error) {
	for i, node := range e.nodes {
		l := launches[i].(*launch)
		if l == e.current[i] && !l.reused {
			continue
		}
		e.changed = true
		if err := e.api.SetKernelNode(e.exec, node, e.params.of(l)); err != nil {
			e.current[i] = nil
			return l, err
		}
		e.current[i], e.kernels[i] = l, l.fn
	}
	return nil, nil
}

// launch enqueues first, unless that is nil, and then the graph.
//
// If the launch of a graph with branches also has to upload changed arguments, a node can still find its
// old ones in the GPU's constant cache, and so repeat an earlier op in place of its own. On Hopper with
// driver 580 that befell about one node in ten million, although the driver promises otherwise. So the
// arguments are uploaded apart, and a plain kernel runs before the graph does; an upload alone is
// not enough. TestFloods in package stress has the load that shows the fault, and it has shown none in chains.
func (e *executable) launch(on cu.Stream, first *launch) error {
	if e.changed && !e.straight {
		if err := e.api.UploadGraph(on, e.exec); err != nil {
			return err
		}
		first = cmp.Or(first, e.nothing)
	}
	if first != nil {
		if err := e.api.Launch(on, e.params.of(first)); err != nil {
			return err
		}
	}
	e.changed = false
	return e.api.LaunchGraph(on, e.exec)
}

// destroy frees whatever has been made so far. Launches in flight still finish.
func (e *executable) destroy() (err error) {
	if e.exec != 0 {
		err = e.api.DestroyExec(e.exec)
	}
	if e.template != 0 {
		err = errors.Join(err, e.api.DestroyGraph(e.template))
	}
	*e = executable{api: e.api}
	return err
}
