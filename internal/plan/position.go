package plan

import "fmt"

// A leaf is a step as the user wrote it. A Plan's Steps differ from its leaves: they lack
// the empty copies, and gain timers and the zeroing of fresh buffers.
type leaf struct {
	node *Node
	// Uses[firstUse:endUse] are what no earlier step uses.
	firstUse, endUse int
}

// InStep says in an error which step it is about, given an index of Steps.
func (p *Plan) InStep(i int, err error) error {
	return inLeaf(p.Root, p.Steps[i].node, p.Steps[i].position, err)
}

// Reporter wraps report with InStep, for an error of step i that may come after the plan is reset.
func (p *Plan) Reporter(i int, report func(error)) func(error) {
	root, n, position := p.Root, p.Steps[i].node, p.Steps[i].position
	return func(err error) { report(inLeaf(root, n, position, err)) }
}

// inUse says in an error which step is the first with use i.
func (p *Plan) inUse(i int, err error) error {
	for position, l := range p.leaves {
		if l.firstUse <= i && i < l.endUse {
			return inLeaf(p.Root, l.node, int32(position), err)
		}
	}
	return err
}

// inLeaf adds the step's name unless that is the op's, and its position if the name does not single it out.
func inLeaf(root, n *Node, position int32, err error) error {
	name, listed := n.ownName()
	switch {
	case n == root:
		return err
	case listed && root.repeats(name):
		return fmt.Errorf("step %d, %s: %w", position, name, err)
	case name == root.Name():
		return err
	}
	return fmt.Errorf("%s: %w", name, err)
}

// repeats reports whether more than one step under n has the name.
func (n *Node) repeats(name string) bool {
	found := 0
	for stack := []*Node{n}; len(stack) > 0 && found < 2; {
		last := len(stack) - 1
		next := stack[last]
		stack = stack[:last]
		if c := next.composite(); c != nil {
			stack = append(stack, c.parts...)
		} else if next != nil {
			if own, _ := next.ownName(); own == name {
				found++
			}
		}
	}
	return found > 1
}
