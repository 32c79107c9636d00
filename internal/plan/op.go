// Package plan describes work. An op is an immutable tree of nodes, each built with one
// small allocation. A submission lays the tree out flat, as a Plan, in memory that it reuses.
//
// A step sees a queue, never a lane.
package plan

import (
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A Node is a step, or steps composed. It is the first field of its body.
type Node struct{ body any }

// An Op is a node whose result is a T. It is one pointer, so that putting it in an
// interface allocates nothing.
type Op[T any] struct {
	_    [0]func() // not comparable
	node *Node
}

// Void is the result of an op that has none.
type Void = struct{}

// Node is the op without its type. It is nil for the zero Op.
func (o Op[T]) Node() *Node { return o.node }

// opOf ties a node to the body that holds it.
func opOf[T any](n *Node, body any) Op[T] {
	n.body = body
	return Op[T]{node: n}
}

type refusal struct {
	Node
	name string
	err  error
	// meant and instead are what the op would have been: its memory, or another op.
	meant   []resource.Access
	instead *Node
}

// Refused is an op that fails with err whenever it is submitted. meant is the memory that it was to use.
func Refused[T any](name string, err error, meant ...resource.Access) Op[T] {
	r := &refusal{name: name, err: err, meant: slices.Clone(meant)}
	return opOf[T](&r.Node, r)
}

// RefusedInsteadOf is Refused for an op that was to do what another does.
func RefusedInsteadOf[T any](op *Node, err error) Op[T] {
	r := &refusal{name: op.Name(), err: err, instead: op}
	return opOf[T](&r.Node, r)
}

// A composite is nodes that run in order.
type composite struct {
	Node
	parts  []*Node
	nodes  int32 // in the tree, counting a shared one each time
	keeps  keeping
	urgent bool
}

// keeping says which parts' results make up a composite's.
type keeping uint8

const (
	keepNone keeping = iota
	keepLast
	keepAll
)

// maxNodes bounds a tree, which sharing its parts can make vast in a few calls.
const maxNodes = 1 << 26

var (
	errZeroOp   = fmt.Errorf("%w: the zero Op", driver.ErrInvalid)
	errTooLarge = fmt.Errorf("%w: an op may have at most %d parts", driver.ErrInvalid, maxNodes)
)

func (n *Node) composite() *composite {
	if n != nil {
		switch b := n.body.(type) {
		case *composite:
			return b
		case *renamed:
			return &b.composite
		case *zipped:
			return &b.composite
		case *constrained:
			return &b.composite
		}
	}
	return nil
}

// compose finishes c, which is body or a part of it.
func compose[T any](c *composite, body any) Op[T] {
	nodes := 1 + len(c.parts)
	for _, part := range c.parts {
		if inner := part.composite(); inner != nil {
			nodes += int(inner.nodes) - 1
		}
	}
	if nodes > maxNodes {
		return Refused[T]("seq", errTooLarge)
	}
	c.nodes = int32(nodes)
	return opOf[T](&c.Node, body)
}

func newComposite(parts int, keeps keeping) *composite {
	const few = 4
	if parts > few {
		return &composite{parts: make([]*Node, parts), keeps: keeps}
	}
	both := &struct {
		composite
		inline [few]*Node
	}{}
	both.parts, both.keeps = both.inline[:parts], keeps
	return &both.composite
}

// Seq runs n nodes in order and drops their results.
func Seq(n int, part func(i int) *Node) Op[Void] {
	c := newComposite(n, keepNone)
	for i := range c.parts {
		c.parts[i] = part(i)
	}
	return compose[Void](c, c)
}

// Then runs first and then last, whose result it has.
func Then[T any](first *Node, last Op[T]) Op[T] {
	c := newComposite(2, keepLast)
	c.parts[0], c.parts[1] = first, last.node
	return compose[T](c, c)
}

type zipped struct {
	composite
	join func(a, b any) any
}

// Zip runs a and then b, and joins their results.
func Zip[A, B, T any](a Op[A], b Op[B], join func(A, B) T) Op[T] {
	z := &zipped{composite: composite{parts: []*Node{a.node, b.node}, keeps: keepAll}}
	z.join = func(a, b any) any { return join(as[A](a), as[B](b)) }
	return compose[T](&z.composite, z)
}

type renamed struct {
	composite
	name string
}

// Named gives op a name for errors and metrics.
func Named[T any](op Op[T], name string) Op[T] {
	if op.node == nil {
		return Refused[T](name, errZeroOp)
	}
	r := &renamed{composite: composite{parts: []*Node{op.node}, keeps: keepLast}, name: name}
	return compose[T](&r.composite, r)
}

// Urgent marks op, and any op that it is part of, as urgent.
func Urgent[T any](op Op[T]) Op[T] {
	if op.node == nil {
		return op
	}
	c := newComposite(1, keepLast)
	c.parts[0], c.urgent = op.node, true
	return compose[T](c, c)
}

// as gives the zero T for nil, which is the result of a step that has none.
func as[T any](value any) T {
	t, _ := value.(T)
	return t
}

// Result makes the op's result from the values of its kept outputs, in order.
func (o Op[T]) Result(values []any) T {
	value, _ := o.node.result(values)
	return as[T](value)
}

func (n *Node) result(values []any) (value any, rest []any) {
	for len(values) > 0 {
		c := n.composite()
		switch {
		case c == nil && n.hasOutput():
			return values[0], values[1:]
		case c == nil || c.keeps == keepNone:
			return nil, values
		case c.keeps == keepAll:
			a, values := c.parts[0].result(values)
			b, values := c.parts[1].result(values)
			return n.body.(*zipped).join(a, b), values
		}
		n = c.parts[len(c.parts)-1]
	}
	// With no output left, every result is a zero value.
	return nil, nil
}
