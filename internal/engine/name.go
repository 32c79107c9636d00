package engine

import (
	"slices"
	"strings"
)

// A label is the first few distinct names among an op's parts. It is bounded, so
// that it suits a metric, and joined only when someone asks.
type label struct {
	names [3]string
	count uint8
	more  bool
}

func labelled(name string) label { return label{names: [3]string{name}, count: 1} }

func labelOf(parts []*Plan) (l label) {
	for _, part := range parts {
		if part == nil {
			continue
		}
		l.more = l.more || part.label.more
		for _, name := range part.label.names[:part.label.count] {
			switch {
			case slices.Contains(l.names[:l.count], name):
			case int(l.count) == len(l.names):
				l.more = true
			default:
				l.names[l.count] = name
				l.count++
			}
		}
	}
	return l
}

// Name is the op's name in errors and metrics.
func (p *Plan) Name() string {
	if p == nil || p.label.count == 0 {
		return "empty"
	}
	name := strings.Join(p.label.names[:p.label.count], "+")
	if p.label.more {
		name += "+…"
	}
	return name
}

// An opError names the op that failed. It formats lazily, since most
// cancellations are never printed.
type opError struct {
	name string
	err  error
}

func (e *opError) Error() string { return "op " + e.name + ": " + e.err.Error() }
func (e *opError) Unwrap() error { return e.err }

func (p *Plan) named(err error) error { return &opError{p.Name(), err} }
