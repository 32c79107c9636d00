package flow

import (
	"context"
	"reflect"
	"slices"
	"strings"
)

// A Builder collects steps, ports and wires, and keeps mistakes for
// [Builder.Build] to report. Ids and names are not empty and have no dot.
//
// The zero value is ready. It must not be copied or used by two goroutines at once.
type Builder struct {
	steps    []*Step
	feeds    []*port
	wires    []wire
	named    []namedWire
	mistakes []error
}

type wire struct{ from, to *port }

type namedWire struct{ from, to string }

// A Step is a function with an id and ports. Declare those with [In] and [Out].
type Step struct {
	builder         *Builder
	index           int
	id              string
	inputs, outputs []*port
	fn              func(context.Context, *Call) error
}

// Step adds a step with a unique id.
func (b *Builder) Step(id string) *Step {
	if b == nil {
		return nil
	}
	b.checkName("step", id, id, slices.ContainsFunc(b.steps, func(s *Step) bool { return s.id == id }))
	s := &Step{builder: b, index: len(b.steps), id: id}
	b.steps = append(b.steps, s)
	return s
}

// Connect is [Wire] by name, for graphs described in data. from is a feed's name
// or "step.port", and to is "step.port". Build looks them up and compares their types.
func (b *Builder) Connect(from, to string) {
	if b != nil {
		b.named = append(b.named, namedWire{from, to})
	}
}

// Do sets the step's function. Each run calls it once, and several runs may do so
// at the same time. Its context ends when the run fails, is cancelled or is over.
func (s *Step) Do(fn func(ctx context.Context, c *Call) error) {
	if s.declared() {
		s.fn = fn
	}
}

func (s *Step) declared() bool { return s != nil && s.builder != nil }

func (s *Step) addPort(ports *[]*port, kind, name string, typ reflect.Type) *port {
	p := &port{builder: s.builder, step: s.index, key: s.id + "." + name, typ: typ}
	s.builder.checkName(kind, name, p.key, find(*ports, p.key) != nil)
	*ports = append(*ports, p)
	return p
}

func (b *Builder) checkName(kind, name, place string, taken bool) {
	switch {
	case name == "" || strings.Contains(name, "."):
		b.mistakes = append(b.mistakes, invalid("%s %q needs a name that is not empty and has no dot", kind, place))
	case taken:
		b.mistakes = append(b.mistakes, invalid("%s %q is declared twice", kind, place))
	}
}

func find(ports []*port, key string) *port {
	if i := slices.IndexFunc(ports, func(p *port) bool { return p.key == key }); i >= 0 {
		return ports[i]
	}
	return nil
}
