package stress

import (
	"context"
	"math/rand/v2"
	"time"
)

// A style is how one op is submitted and what is done with its future.
type style struct {
	entry  entry
	scope  scope
	sequel sequel
	urgent bool
}

type entry uint8

const (
	byRun entry = iota
	bySubmit
	byTrySubmit
)

// A scope is the ctx that an op is submitted with.
type scope uint8

const (
	endless   scope = iota // cannot end
	lasting                // can end, but does not
	revoked                // is cancelled once Submit has returned
	stillborn              // has already ended
	timed                  // has a deadline
	outlasted              // has a deadline that leaves time for any op to get on its lane
	ambushed               // is like outlasted, but a pause may cancel it
	raced                  // is cancelled by another goroutine, at any time
)

// ends reports whether the ctx ends within moments, whatever the submitter does.
func (s scope) ends() bool { return s >= stillborn }

type sequel uint8

const (
	awaits sequel = iota
	selects
	awaitsImpatiently
	awaitsInScope
	awaitsInCompany
	awaitsDerived
	awaitsLater
	abandons
	cancels
	cancelsSoon
	cancelsLater
	cancelsInCompany
	cancelsDerived
)

var (
	plainly = style{entry: byRun}
	// inPassing is sure to put an op on its lane, and does not wait for it.
	inPassing = style{entry: bySubmit, sequel: awaitsLater}
)

// byCertainty is a pair of things: one for the ops whose fate is sure to be known,
// so that it can be checked exactly, and one for the rest.
type byCertainty[T any] [2]T

func (pair *byCertainty[T]) of(s style) T {
	if s.scope >= timed {
		return pair[1]
	}
	return pair[0]
}

// habits are a round's odds of each style.
type habits struct {
	entries menu[entry]
	scopes  menu[scope]
	sequels menu[sequel]
	// One op in this many is urgent.
	urgentEvery int
}

var (
	everyHabit = habits{
		menu[entry]{{5, byRun}, {13, bySubmit}, {2, byTrySubmit}},
		menu[scope]{{24, endless}, {6, lasting}, {3, revoked}, {1, stillborn}, {3, timed}, {2, ambushed}, {3, raced}},
		menu[sequel]{
			{2, awaits}, {2, selects}, {1, awaitsImpatiently}, {3, awaitsInScope}, {1, awaitsInCompany}, {1, awaitsDerived},
			{10, awaitsLater}, {3, abandons},
			{5, cancels}, {2, cancelsSoon}, {1, cancelsLater}, {1, cancelsInCompany}, {1, cancelsDerived},
		},
		8,
	}
	patientHabits = habits{
		menu[entry]{{1, byRun}, {2, bySubmit}},
		menu[scope]{{3, endless}, {1, lasting}},
		menu[sequel]{{3, awaits}, {3, selects}, {1, cancels}},
		8,
	}
	// These often leave an op at just the moment when it is taken from its queue.
	impatientHabits = habits{
		menu[entry]{{3, byRun}, {1, bySubmit}},
		menu[scope]{{1, endless}, {4, ambushed}},
		menu[sequel]{{1, awaitsInScope}, {2, awaitsLater}},
		50,
	}
	hastyHabits = habits{
		menu[entry]{{60, byRun}, {39, bySubmit}, {1, byTrySubmit}},
		menu[scope]{{480, endless}, {10, lasting}, {5, revoked}, {1, stillborn}, {2, timed}, {2, raced}},
		menu[sequel]{{4, awaits}, {1, selects}, {2, awaitsLater}, {3, abandons}, {10, cancels}},
		200,
	}
)

func (h *habits) pick(rng *rand.Rand) style {
	return style{h.entries.pick(rng), h.scopes.pick(rng), h.sequels.pick(rng), rng.IntN(h.urgentEvery) == 0}
}

func (w *worker) anyStyle() style { return w.round.habits.pick(w.rng) }

// sureStyle is any that is sure to put an op on its lane, unless the device closes.
func (w *worker) sureStyle() style {
	s := w.anyStyle()
	if s.entry == byTrySubmit || s.scope.ends() {
		s.entry, s.scope = bySubmit, endless
	}
	return s
}

const (
	longestDeadline = 4 * time.Millisecond
	ampleDeadline   = 15 * time.Millisecond
	longestDawdle   = 200 * time.Microsecond
)

// context returns a nil cancel for a scope that does not end.
func (w *worker) context(s scope) (context.Context, context.CancelFunc) {
	switch s {
	case endless:
		return context.Background(), nil
	case lasting:
		return w.live, nil
	case outlasted:
		return context.WithTimeout(w.live, ampleDeadline)
	case ambushed:
		parent := w.live
		if a := w.round.ambush.Load(); a != nil {
			parent = a.ctx
		}
		return context.WithTimeout(parent, ampleDeadline)
	case timed:
		return context.WithTimeout(w.live, moment(w.rng, longestDeadline))
	}
	ctx, cancel := context.WithCancel(w.live)
	switch s {
	case stillborn:
		cancel()
	case raced:
		go func(after time.Duration) {
			dawdle(after)
			cancel()
		}(moment(w.rng, longestDawdle))
	}
	return ctx, cancel
}
