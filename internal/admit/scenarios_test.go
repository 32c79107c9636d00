package admit_test

import (
	"math"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
)

const deadline = 50 * ms

var (
	wide, otherWide   = kernel{1, fullGrid}, kernel{2, fullGrid}
	small, otherSmall = kernel{3, oneBlock}, kernel{4, oneBlock}
)

func atLeast(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(got >= want) {
		t.Errorf("%s is %.2f, want at least %.2f", what, got, want)
	}
}

// Each load asks for three times what the GPU can do.
func TestAnOverloadedGPUSpendsItsTimeOnAnswers(t *testing.T) {
	of := func(bytes int) func() int { return func() int { return bytes } }
	scenarios := map[string]struct {
		want  float64
		loads func(w *world) []*load
	}{
		"1 ms kernels": {0.9, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(ms), every: ms / 3}}
		}},
		"10 ms kernels": {0.9, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(10 * ms), every: 10 * ms / 3}}
		}},
		"both": {0.9, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(ms), every: 2 * ms / 3}, {kernel: otherWide, takes: always(10 * ms), every: 20 * ms / 3}}
		}},
		"Submit": {0.85, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(ms), every: ms / 3, submits: true}}
		}},
		"TrySubmit": {0.85, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(ms), every: ms / 3, tries: true}}
		}},
		"24 MiB of copies": {0.8, func(*world) []*load {
			return []*load{{kernel: wide, takes: always(5 * ms), bytes: of(24 << 20), every: 5 * ms / 3}}
		}},
		"32 MiB of copies, which take longer than the kernel": {0.8, func(*world) []*load {
			return []*load{{kernel: small, takes: always(20 * us), bytes: of(32 << 20), every: 1100 * us}}
		}},
		"sizes from 64 B to 64 KiB": {0.8, func(w *world) []*load {
			return []*load{{kernel: wide, takes: always(ms), bytes: func() int { return 64 << w.rand.IntN(11) }, every: ms / 3}}
		}},
		"20 µs, but 20 ms one time in 50": {0.7, func(w *world) []*load {
			erratic := func() time.Duration {
				if w.rand.IntN(50) == 0 {
					return 20 * ms
				}
				return 20 * us
			}
			return []*load{{kernel: wide, takes: erratic, every: 140 * us}}
		}},
	}
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			loads, useful := s.loads(w), 0.0
			for _, l := range loads {
				l.deadline = deadline
			}
			w.run(loads...)
			for _, l := range loads {
				useful += l.useful()
			}
			atLeast(t, "the GPU's time that ended in answers", useful, s.want)
		})
	}
}

func TestRequestsThatTheGPUHasRoomForAreAnswered(t *testing.T) {
	scenarios := map[string]struct {
		requests   load
		beside     []*load
		looksEvery time.Duration
	}{
		"after slow warm-ups, beside two long kernels": {
			requests: load{kernel: wide, takes: always(20 * us), every: ms, from: 120 * ms, deadline: 20 * ms},
			beside: []*load{
				{kernel: wide, takes: always(30 * ms), clients: 1, most: 4},
				{kernel: small, takes: always(time.Second), clients: 2},
			},
		},
		"with a kernel that takes 20 ms for another client": {
			requests: load{kernel: small, takes: always(20 * us), every: ms, deadline: deadline},
			beside:   []*load{{kernel: small, takes: always(20 * ms), clients: 1}},
		},
		"beside 100 clients with no deadline": {
			requests: load{kernel: small, takes: always(20 * us), every: ms, deadline: deadline},
			beside:   []*load{{kernel: wide, takes: always(ms), clients: 100}},
		},
		"beside slow ops with distant deadlines": {
			requests: load{kernel: small, takes: always(ms), every: 10 * ms, deadline: deadline},
			beside:   []*load{{kernel: otherSmall, takes: always(30 * ms), clients: 16, deadline: 10 * time.Second}},
		},
		"on a host whose processors are all busy": {
			requests:   load{kernel: wide, takes: always(ms), clients: 8, deadline: deadline},
			looksEvery: 10 * ms,
		},
		"of a small tenant beside a large one": {
			requests: load{kernel: wide, takes: always(ms), clients: 4, deadline: deadline, share: &admit.Share{Weight: 1}},
			beside:   []*load{{kernel: wide, takes: always(ms), clients: 200, deadline: deadline, share: &admit.Share{Weight: 1}}},
		},
		"beside a kernel that waits for a signal": {
			requests: load{kernel: small, takes: always(ms), clients: 32, deadline: deadline},
			beside:   []*load{{kernel: otherSmall, takes: always(time.Hour), clients: 1, waitsForHost: true}},
		},
	}
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			w.looksEvery = s.looksEvery
			w.run(append(s.beside, &s.requests)...)
			atLeast(t, "the part answered", s.requests.answeredPart(), 0.98)
			atLeast(t, "the number of requests", float64(s.requests.offered), 100)
		})
	}
}

func TestBusySharesDivideTheGPUsTimeByWeight(t *testing.T) {
	for _, heavyTakes := range []time.Duration{ms, 4 * ms} {
		heavy := &load{kernel: wide, takes: always(heavyTakes), clients: 32, share: &admit.Share{Weight: 3}}
		light := &load{kernel: otherWide, takes: always(ms), clients: 200, share: &admit.Share{Weight: 1}}
		newWorld().run(heavy, light)
		if ratio := heavy.useful() / light.useful(); math.Abs(ratio/3-1) > 0.1 {
			t.Errorf("with ops of %v, weights of 3 and 1 got time in a ratio of %.2f", heavyTakes, ratio)
		}
	}
}

func TestAShareAloneHasTheWholeGPU(t *testing.T) {
	alone := &load{kernel: wide, takes: always(ms), clients: 32, share: &admit.Share{Weight: 1}}
	newWorld().run(alone)
	atLeast(t, "its part of the GPU's time", alone.useful(), 0.98)
}

func TestAnUrgentRequestPassesLargeOnes(t *testing.T) {
	urgent := &load{kernel: small, takes: always(20 * us), bytes: func() int { return 1 << 10 }, every: 5 * ms, urgent: true}
	large := &load{kernel: otherSmall, takes: always(20 * us), bytes: func() int { return 4 << 20 }, clients: 128}
	newWorld().run(urgent, large)
	if urgent.answered != urgent.offered || urgent.worst > 2*ms {
		t.Errorf("%d of %d were answered, the slowest in %v", urgent.answered, urgent.offered, urgent.worst)
	}
}

func TestAnUrgentFloodLeavesTimeForOthers(t *testing.T) {
	flood := &load{kernel: wide, takes: always(ms), clients: 64, urgent: true}
	ordinary := &load{kernel: wide, takes: always(ms), every: ms, deadline: deadline}
	newWorld().run(flood, ordinary)
	atLeast(t, "the flood's part", flood.useful(), 0.8)
	atLeast(t, "the others' part", ordinary.useful(), 0.1)
}

func TestSmallRequestsOfAnySizeAreBrief(t *testing.T) {
	w := newWorld()
	steady := &load{kernel: small, takes: always(20 * us), clients: 64, most: 1000}
	w.run(steady)
	forecast := w.kindOf(small).Forecast()
	for _, bytes := range []int{1, 100, 4 << 10} {
		if cost := admit.Price(admit.Need{Forecast: forecast, Bytes: bytes, Abreast: admit.MostAbreast}); cost.Class != admit.Brief {
			t.Errorf("with %d bytes the cost is %+v", bytes, cost)
		}
	}
}
