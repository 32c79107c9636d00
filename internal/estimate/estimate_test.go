package estimate

import (
	"testing"
	"time"
)

const us, ms = int64(time.Microsecond), int64(time.Millisecond)

func newKind(fraction float64) *Kind { return &Kind{fraction: fraction} }

func teach(steps Steps, times int, took Span) {
	for range times {
		steps.Learn(took)
	}
}

func exactly(took int64) Span { return Span{took, took} }

func wantMean(t *testing.T, steps Steps, want int64) {
	t.Helper()
	if got := steps.Forecast().Mean; abs(got-want) > want/8 {
		t.Errorf("the mean is %v, want about %v", time.Duration(got), time.Duration(want))
	}
}

func TestAnOpNeverSeenHasAPriceButIsNotTrusted(t *testing.T) {
	steps := Steps{newKind(1), newKind(0.1)}
	if got, want := steps.Forecast(), (Forecast{Duration: Duration{Mean: Assumed}, Fraction: 1}); got != want || !steps.Unknown() {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAColdFirstRunIsForgotten(t *testing.T) {
	steps := Steps{newKind(1)}
	steps.Learn(exactly(30 * ms))
	teach(steps, 2, exactly(20*us))
	wantMean(t, steps, 20*us)
	if !steps.Forecast().Trusted {
		t.Error("three runs are not trusted")
	}
}

func TestALateHostDoesNotLengthenWork(t *testing.T) {
	steps := Steps{newKind(1)}
	teach(steps, 4, exactly(100*us))
	teach(steps, 100, Span{AtLeast: 0, AtMost: 20 * ms})
	wantMean(t, steps, 100*us)
}

func TestAnEstimateFollowsAKernelThatChanges(t *testing.T) {
	steps := Steps{newKind(1)}
	teach(steps, 100, exactly(ms))
	teach(steps, 300, exactly(5*ms))
	wantMean(t, steps, 5*ms)
}

func TestANewCombinationOfKnownKernelsIsKnown(t *testing.T) {
	wide, narrow := newKind(1), newKind(0)
	teach(Steps{wide}, 3, exactly(ms))
	teach(Steps{wide, narrow}, 3, exactly(4*ms))
	combined := Steps{narrow, wide, narrow}
	wantMean(t, combined, 7*ms)
	if f := combined.Forecast(); !f.Trusted || f.Fraction < 0.13 || f.Fraction > 0.15 {
		t.Errorf("got %+v, want a trusted seventh of the device", f)
	}
}

func TestATableKeepsAKindUntilItIsFull(t *testing.T) {
	var table Table
	made := 0
	kind := func(id uint64) *Kind { return table.Kind(id, func() float64 { made++; return 1 }) }
	if first := kind(1); kind(1) != first || made != 1 {
		t.Errorf("one id made %d kinds", made)
	}
	for id := range uint64(100) { // all in one set
		if k := kind(id); k.id != id {
			t.Fatalf("id %d found the kind of %d", id, k.id)
		}
	}
}
