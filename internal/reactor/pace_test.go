package reactor

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

const (
	millisecond = int64(time.Millisecond)
	testBudget  = 20 * microsecond
)

// watchWork paces one entry on a perfect clock, where a spin takes a microsecond, and teaches
// steps what was seen. It returns how late the end was seen, the time spent spinning, and the naps.
func watchWork(steps estimate.Steps, took, budget int64) (late, spun int64, naps []int64) {
	entry := &Entry{Seq: 1}
	if forecast := steps.Forecast(); forecast.Trusted {
		entry.Takes = forecast.Duration
	}
	var p pace
	p.begin(entry)
	var now, runningAt int64
	for now < took {
		runningAt = now
		nap := p.nap(now, budget)
		if nap == 0 {
			nap, spun = microsecond, spun+microsecond
		} else {
			naps = append(naps, nap)
		}
		now += nap
	}
	steps.Learn(estimate.Span{AtLeast: runningAt, AtMost: now})
	return now - took, spun, naps
}

func trained(took, budget int64) estimate.Steps {
	steps := estimate.Steps{new(estimate.Table).Kind(1, func() float64 { return 1 })}
	for range 30 {
		watchWork(steps, took, budget)
	}
	return steps
}

func TestNapsAreBoundedAndNoBudgetMeansNoSpin(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	duration := func() int64 { return random.Int64N(1 << random.IntN(36)) }
	for range 20000 {
		var p pace
		p.begin(&Entry{Seq: 1, Takes: estimate.Duration{Mean: duration(), Spread: duration()}, Since: duration()})
		now, budget := duration(), random.Int64N(2)*testBudget
		if nap := p.nap(now, budget); nap < 0 || nap > thriftyNap || (nap > longestNap && budget > 0) || (nap == 0 && budget == 0) {
			t.Fatalf("a nap of %d at %d, with a budget of %d and %+v", nap, now, budget, p)
		}
	}
}

func TestLongWorkIsSeenSoonAndCostsLittleSpinning(t *testing.T) {
	for _, took := range []int64{10 * millisecond, 77 * millisecond, 1234 * millisecond} {
		for name, steps := range map[string]estimate.Steps{
			"no": nil, "a right": trained(took, testBudget), "a short": trained(took/10, testBudget), "a long": trained(took*10, testBudget),
		} {
			late, spun, _ := watchWork(steps, took, testBudget)
			if late > took/4 || spun > took/10 {
				t.Errorf("work of %d with %s estimate: seen %d late, after spinning for %d", took, name, late, spun)
			}
		}
	}
}

func TestAnEstimateMakesRepeatedWorkPrompter(t *testing.T) {
	var blind, informed int64
	for took := millisecond; took < 10*millisecond; took += 777 * microsecond {
		late, _, _ := watchWork(nil, took, testBudget)
		blind += late
		late, _, _ = watchWork(trained(took, testBudget), took, testBudget)
		informed += late
	}
	if informed >= blind/2 {
		t.Errorf("%d late in all with estimates, and %d without", informed, blind)
	}
}

func TestOnlyLongWorkLetsTheCoreGoCold(t *testing.T) {
	for took, want := range map[int64]int64{millisecond: warmNap, 10 * millisecond: warmNap, 20 * millisecond: longestNap} {
		if _, _, naps := watchWork(trained(took, testBudget), took, testBudget); slices.Max(naps) != want {
			t.Errorf("the longest nap in work of %d is %d, want %d", took, slices.Max(naps), want)
		}
	}
}

func TestWithNoBudgetKnownWorkTakesFewNaps(t *testing.T) {
	const took = 10 * millisecond
	if late, _, naps := watchWork(trained(took, 0), took, 0); len(naps) > 3 || late > took/napFraction {
		t.Errorf("seen %d late, after %d naps", late, len(naps))
	}
}

func TestAnEntryIsTimedFromTheEndOfTheOneBefore(t *testing.T) {
	p := pace{freeAt: 5 * millisecond}
	p.begin(&Entry{Seq: 2, Since: millisecond})
	if p.start != 5*millisecond {
		t.Errorf("it starts at %d", p.start)
	}
}

func TestVagueSightingsSoonGiveAnExactPrediction(t *testing.T) {
	const took = 10 * millisecond
	if late, spun, _ := watchWork(trained(took, testBudget), took, testBudget); late > microsecond || spun > longestSpin {
		t.Errorf("seen %d late, after spinning for %d", late, spun)
	}
}

func TestRandomDurationsAreNotSpunFor(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	steps, total := trained(millisecond, testBudget), int64(0)
	for range 1000 {
		_, spun, _ := watchWork(steps, 100*microsecond+random.Int64N(10*millisecond), testBudget)
		total += spun
	}
	if total > 1000*2*testBudget {
		t.Errorf("it spun for %d", total)
	}
}
