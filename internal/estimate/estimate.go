// Package estimate learns how long work takes on a device. The gate prices ops by it, and the
// reactor naps by it.
//
// What is learned is a kind: a kernel and about the size of its grid, or a named step. An op takes
// the sum of its kinds, so a new combination of known kernels is known too.
package estimate

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Duration is an expected time on the device, in nanoseconds. The zero Duration is unknown.
type Duration struct {
	// Spread is the mean distance of a sample from Mean.
	Mean, Spread int64
}

// A Span bounds the time that work took. The host sees work running at one look and ended at the
// next, so a host that is late makes the span wider, and not the work longer.
type Span struct{ AtLeast, AtMost int64 }

// Exact reports whether the span is narrow enough to stand for one time.
func (s Span) Exact() bool { return s.AtMost-s.AtLeast <= s.AtMost/4 }

const (
	// Assumed is what an op is taken to need until it has been seen to run.
	Assumed = int64(time.Millisecond)
	// memory is about how many samples count. A kernel that is slow one time in fifty must not be forgotten.
	memory = 64
	// quorum is how many samples it takes to trust an estimate.
	quorum = 3
)

// A Kind is what has been learned of one kind of step.
type Kind struct {
	id uint64
	// fraction is the part of the device that the step takes while it runs, from 0 to 1.
	fraction float64
	// Every submitter reads these, so they are written only when they change much.
	mean, spread atomic.Int64
	ran, trusted atomic.Bool

	_       [64]byte
	mu      sync.Mutex
	learned Duration // mu
	samples int64    // mu; at most memory
}

// observe may run on the reactor, so it drops a sample rather than wait.
func (k *Kind) observe(took int64) {
	if !k.mu.TryLock() {
		return
	}
	defer k.mu.Unlock()
	k.samples = min(k.samples+1, memory)
	d, miss := &k.learned, max(took, 1)-k.learned.Mean
	if k.samples <= 2 {
		d.Mean += miss // the second sample replaces the first, whose caches were cold
	} else {
		d.Mean += miss / (k.samples - 1)
		d.Spread += (abs(miss) - d.Spread) / (k.samples - 1)
	}
	if abs(d.Mean-k.mean.Load())+abs(d.Spread-k.spread.Load()) > min(d.Mean/16, int64(5*time.Microsecond)) {
		k.spread.Store(d.Spread)
		k.mean.Store(d.Mean)
	}
	if k.samples == quorum {
		k.trusted.Store(true)
	}
}

func abs(n int64) int64 { return max(n, -n) }

// A Table is a cache of kinds, so that memory is bounded however many there are. The zero value is empty.
type Table [512][4]atomic.Pointer[Kind]

// Kind finds a kind by its id, which is a hash. fraction is called only for a kind that is new to the table.
func (t *Table) Kind(id uint64, fraction func() float64) *Kind {
	set := &t[id>>32%uint64(len(t))]
	way := 0
	for ; way < len(set); way++ {
		k := set[way].Load()
		if k == nil {
			break
		}
		if k.id == id {
			return k
		}
	}
	if way == len(set) {
		way = rand.IntN(len(set))
	}
	k := &Kind{id: id, fraction: fraction()}
	set[way].Store(k)
	return k
}

// Steps is the kinds of one op's steps.
type Steps []*Kind

// A Forecast is what is expected of an op.
type Forecast struct {
	Duration
	// Fraction is the part of the device that the op takes, on average over its time.
	Fraction float64
	// Trusted says that each step has been seen to run several times.
	Trusted bool
}

// Forecast adds the steps up. Those that have never run are assumed to take Assumed between them.
func (steps Steps) Forecast() Forecast {
	f := Forecast{Trusted: true}
	var filled, unknownFraction float64
	unknown := false
	for _, k := range steps {
		mean := k.mean.Load()
		if mean == 0 {
			unknown, unknownFraction = true, max(unknownFraction, k.fraction)
		}
		f.Mean, f.Spread, f.Trusted = f.Mean+mean, f.Spread+k.spread.Load(), f.Trusted && k.trusted.Load()
		filled += k.fraction * float64(mean)
	}
	if unknown {
		f.Mean, filled = f.Mean+Assumed, filled+unknownFraction*float64(Assumed)
	}
	f.Fraction = filled / float64(max(f.Mean, 1))
	return f
}

// Unknown reports whether any step has never been seen to run.
func (steps Steps) Unknown() bool {
	return slices.ContainsFunc(steps, func(k *Kind) bool { return !k.ran.Load() })
}

// Learn takes in one run of the op. The estimate moves only as far as the span forces it to.
func (steps Steps) Learn(took Span) {
	var known, unknown int64
	for _, k := range steps {
		mean := k.mean.Load()
		known += mean
		if mean == 0 {
			unknown++
			k.ran.Store(true)
		}
	}
	expected := known + min(unknown, 1)*Assumed
	sample := min(max(expected, took.AtLeast), took.AtMost)
	if sample == expected && took.AtMost > 2*expected {
		return // the span is too wide to bear the estimate out
	}
	for _, k := range steps {
		switch mean := k.mean.Load(); {
		case unknown == 0:
			k.observe(int64(float64(sample) * float64(mean) / float64(known)))
		case mean == 0:
			k.observe(max(sample-known, sample/int64(len(steps))) / unknown)
		}
	}
}
