package plan

// This file has the ways to order an op by more than its own steps.

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A constrained node is an op with further uses, or futures to come after.
type constrained struct {
	composite
	inline [1]*Node
	uses   []resource.Use
	memory []resource.Access // the uses as the user gave them
	after  []promise.Untyped
}

func constrain[T any](op Op[T], c *constrained) Op[T] {
	if op.node == nil {
		return op
	}
	c.inline[0] = op.node
	c.parts, c.keeps = c.inline[:], keepLast
	return compose[T](&c.composite, c)
}

// Using adds memory that op touches, to order it and keep it alive. It keeps the slice.
func Using[T any](op Op[T], memory []resource.Access) Op[T] {
	uses := make([]resource.Use, len(memory))
	for i, a := range memory {
		if err := a.Buffer().Exists(); err != nil {
			return RefusedInsteadOf[T](op.node, fmt.Errorf("using memory %d: %w", i, err))
		}
		uses[i] = a.Buffer().Use(!a.ReadOnly())
	}
	return constrain(op, &constrained{uses: uses, memory: memory})
}

// After has op, and any op that it is part of, come after the futures. It keeps the slice.
func After[T any](op Op[T], futures []promise.Untyped) Op[T] {
	for i, f := range futures {
		if f == nil {
			return RefusedInsteadOf[T](op.node, fmt.Errorf("after future %d: %w: it is nil", i, driver.ErrInvalid))
		}
	}
	return constrain(op, &constrained{after: futures})
}

// Zeroing is an op that only has a fresh allocation zeroed, if no other op has done so by then.
func Zeroing(of resource.Use) Op[Void] {
	of.Part = new(order.Part)
	return Named(constrain(Seq(0, nil), &constrained{uses: []resource.Use{of}}), "zero")
}

func (p *Plan) addConstraints(c *constrained, s *resource.Store) error {
	for _, u := range c.uses {
		if u.Res.Store() != s {
			return u.Res.ForeignTo(s)
		}
		p.use(u)
	}
	p.After, p.using = append(p.After, c.after...), append(p.using, c.memory...)
	return nil
}
