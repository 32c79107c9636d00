package torch

import (
	"fmt"
	"strconv"

	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/ops"
)

// Forward returns an op that runs the model. The tensors from [In] are its inputs, in the order
// of the arguments that it was exported with, and those from [Out] its outputs. The model gets
// copies of the inputs, so it never changes them, and an output may overwrite one.
//
// A wrong dtype, rank, size or number of tensors is devctx.ErrInvalid, and no output is written.
//
// On CUDA a shape that recurs is captured and from then on replayed, if the model allows it, for
// the 256 shapes last used. Up to four runs overlap. The op itself cannot be part of a graph.
func (m *Model) Forward(tensors ...Tensor) ops.Op[ops.Void] {
	if m == nil || m.signature == nil {
		return refused("forward", invalid("the model is nil or was not loaded"))
	}
	c, err := newCall(m.signature, tensors)
	if err != nil {
		return refused(m.name, err)
	}
	uses := make([]ops.Memory, 0, len(tensors)+1)
	for _, t := range tensors {
		uses = append(uses, t.access)
	}
	run := func(s *ops.Session) (ops.Void, error) { return ops.Void{}, m.run(s, c) }
	return ops.Raw(m.name, run, append(uses, ops.In(m.token))...)
}

func refused(name string, err error) ops.Op[ops.Void] {
	return ops.Op[ops.Void](plan.Refused[ops.Void](name, err))
}

func (m *Model) run(s *ops.Session, c *call) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.runner == nil {
		return fmt.Errorf("the model is closed: %w", ops.ErrFreed)
	}
	return m.withRoom(func() error { return m.runner.run(s, c) })
}

// A call is the tensors of one Forward, which fit the model's signature.
type call struct {
	inputs, outputs []Tensor
	// shapes is the same for calls that differ only in their buffers.
	shapes string
}

func newCall(sig *signature, tensors []Tensor) (*call, error) {
	c := new(call)
	shapes := make([]byte, 0, 128)
	for i, t := range tensors {
		role, list := "input", &c.inputs
		if t.isOutput {
			role, list = "output", &c.outputs
		}
		switch {
		case t.layout.dtype == "":
			return nil, invalid("argument %d was not made by In or Out", i)
		case t.err != nil:
			return nil, fmt.Errorf("%s %d is %v: %w", role, len(*list), t.layout, t.err)
		}
		*list = append(*list, t)
		shapes = append(append(shapes, role...), t.layout.dtype...)
		for _, size := range t.layout.shape {
			shapes = strconv.AppendInt(append(shapes, ' '), int64(size), 10)
		}
	}
	c.shapes = string(shapes)
	if err := sig.check(c); err != nil {
		return nil, err
	}
	for i := range c.outputs {
		for j := range i {
			if c.outputs[i].buffer().Overlaps(c.outputs[j].buffer()) {
				return nil, invalid("output %d overlaps output %d", i, j)
			}
		}
	}
	return c, nil
}
