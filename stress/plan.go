package stress

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// A kind is the character of a round.
type kind string

const (
	// mixed has a few goroutines do everything.
	mixed kind = "mixed"
	// lone has one goroutine await one op at a time, so that no later op can make
	// up for a lost wake-up.
	lone kind = "lone"
	// flood has many goroutines contend for the lanes with tiny launches.
	flood kind = "flood"
	// scarce has goroutines wait for memory, under a limit.
	scarce kind = "scarce"
	// serving has many goroutines send small ops whose kernels take up to 100 µs.
	serving kind = "serving"
	// sharing has goroutines meet on the same buffers, most of them new and soon freed.
	sharing kind = "sharing"
)

// A shape is what the cycle fixes of a round. The seed picks the rest.
type shape struct {
	kind       kind
	completion devctx.Completion
	units      int // of time
	// closes says that the round ends with Close under load.
	closes bool
	// resident says that it runs on the device that stays open.
	resident bool
	// wide adds a second device, and the actions whose ops cannot be counted exactly.
	wide bool
	// unmarked makes a flood of Runs that share no completion.
	unmarked bool
	// requests makes a flood of small requests.
	requests bool
	// overloaded gives a serving round kernels so long that ops wait at the gate, and miss their deadlines there.
	overloaded bool
	// impatient has a serving round give up on most ops.
	impatient bool
}

var cycle = []shape{
	{kind: mixed, completion: devctx.Flag, units: 3},
	{kind: sharing, completion: devctx.Flag, units: 2},
	{kind: serving, completion: devctx.Flag, units: 3},
	{kind: lone, completion: devctx.Callback, units: 1},
	{kind: mixed, completion: devctx.Callback, units: 2, wide: true},
	{kind: mixed, completion: devctx.Flag, units: 1, wide: true, closes: true},
	{kind: flood, completion: devctx.Callback, units: 1},
	{kind: mixed, completion: devctx.Flag, units: 2, wide: true},
	{kind: lone, completion: devctx.Flag, units: 1},
	{kind: mixed, completion: devctx.Callback, units: 1, closes: true},
	{kind: flood, completion: devctx.Flag, units: 1, closes: true},
	{kind: flood, completion: devctx.Flag, units: 1, unmarked: true},
	{kind: flood, completion: devctx.Flag, units: 2, requests: true},
	{kind: sharing, completion: devctx.Callback, units: 1, closes: true},
	{kind: serving, completion: devctx.Callback, units: 1},
	{kind: serving, completion: devctx.Flag, units: 3, impatient: true},
	{kind: serving, completion: devctx.Flag, units: 2, overloaded: true},
	{kind: serving, completion: devctx.Flag, units: 1, overloaded: true, closes: true},
	{kind: serving, units: 2, resident: true},
	{kind: sharing, units: 2, resident: true},
	{kind: scarce, completion: devctx.Flag, units: 1},
	{kind: scarce, completion: devctx.Callback, units: 1, closes: true},
	{kind: flood, units: 3, resident: true},
}

const (
	// A short run shrinks the unit so that it still goes through the cycle.
	longestUnit = 100 * time.Millisecond
	unitsPerRun = 39
	// chasingUnits is the resident flood's length while the run is short of ops.
	chasingUnits = 30
)

// A plan is all that is decided of a round before it starts.
type plan struct {
	shape
	index   int
	seed    uint64
	length  time.Duration
	workers int
	devices []settings
	actions menu[action]
	habits  habits
	// lulls makes all workers wait for one another now and then, so that a stuck
	// one is not freed by the others' ops.
	lulls bool
	// pauses holds up goroutines where the library hands work over.
	pauses bool
	// These bound the kernels that are made slow so that later ops find work in flight.
	shortestKernel, longestKernel time.Duration
}

func (p plan) String() string {
	return fmt.Sprintf("round %d: %s, %d workers, lulls %t, pauses %t, closed under load %t, devices %v",
		p.index, p.kind, p.workers, p.lulls, p.pauses, p.closes, p.devices)
}

func planRound(cfg Config, index int, needsOps bool) plan {
	rng := rand.New(rand.NewPCG(cfg.Seed, uint64(index)))
	p := plan{shape: cycle[index%len(cycle)], index: index, seed: rng.Uint64(), longestKernel: 300 * time.Microsecond}
	if p.resident && p.kind == flood && needsOps {
		p.units = chasingUnits
	}
	unit := min(cfg.Duration/unitsPerRun, longestUnit)
	if needsOps {
		unit = cmp.Or(unit, longestUnit)
	}
	p.length = time.Duration(p.units) * unit

	p.devices = []settings{randomSettings(rng, p.completion)}
	if p.wide {
		p.devices = append(p.devices, randomSettings(rng, oneOf(rng, devctx.Flag, devctx.Callback)))
	}
	if p.resident {
		p.devices = []settings{{}}
	}
	p.pauses = p.kind == sharing || p.impatient || (p.units != chasingUnits && rng.IntN(3) > 0)
	switch p.kind {
	case sharing:
		p.workers, p.actions, p.habits = oneOf(rng, 3, 8, 16), sharingActions, oneOf(rng, everyHabit, patientHabits)
	case serving:
		p.workers, p.actions, p.habits = oneOf(rng, 8, 32, 128), servingActions, oneOf(rng, everyHabit, hastyHabits)
		p.longestKernel = 100 * time.Microsecond
		if p.impatient {
			p.actions = impatientActions
			p.workers, p.habits = 32, impatientHabits
			// Ops queue behind a leader on any lane, and a worker's next op takes another.
			p.devices[0].policy, p.devices[0].lanes, p.devices[0].depth = devctx.RoundRobin, 3, 512
		}
		if p.overloaded {
			p.workers, p.habits = min(p.workers, 32), everyHabit
			p.shortestKernel, p.longestKernel = 200*time.Microsecond, 2*time.Millisecond
		}
	case mixed:
		p.workers, p.lulls = oneOf(rng, 2, 4, 8, 16, 32), rng.IntN(3) == 0
		// Large copies take the time of thousands of other ops, so most rounds have none.
		bulk := rng.IntN(4) == 0 || index == 0
		p.actions, p.habits = mixedActions(rng, p.wide, bulk), everyHabit
	case lone:
		p.workers, p.actions, p.habits = 1, loneActions, patientHabits
	case scarce:
		p.devices[0].limit = scarceLimit
		p.workers, p.lulls, p.actions, p.habits = oneOf(rng, 2, 8, 32), true, scarceActions, everyHabit
	case flood:
		p.workers, p.actions, p.habits = min(64*runtime.GOMAXPROCS(0), 1024), floodActions, hastyHabits
		if p.unmarked {
			p.actions, p.habits = unmarkedActions, everyHabit
		}
		if p.requests {
			// With few, each has a processor and polls; with many, their ops go in batches.
			p.workers = oneOf(rng, runtime.GOMAXPROCS(0), 32, min(p.workers, 256))
			p.actions, p.habits = requestActions, oneOf(rng, everyHabit, hastyHabits)
		}
	}
	return p
}

// settings are a device's options. The zero value stands for the defaults.
type settings struct {
	completion    devctx.Completion
	spin, backlog time.Duration
	policy        devctx.Policy
	lanes, depth  int
	limit         int64 // of memory
	observed      bool
}

// stagingBytes is the least allowed, so that copies wait for it and can exceed it.
const stagingBytes = 8 << 20

func randomSettings(rng *rand.Rand, completion devctx.Completion) settings {
	return settings{
		completion: completion,
		spin:       oneOf[time.Duration](rng, 0, 0, 2, 20, 20, 200) * time.Microsecond,
		policy:     oneOf(rng, devctx.LeastLoaded, devctx.LeastLoaded, devctx.RoundRobin, devctx.RoundRobin, devctx.Single),
		lanes:      oneOf(rng, 2, 3, 8),
		depth:      oneOf(rng, 1, 4, 16, 64, 512, 768),
		observed:   rng.IntN(3) == 0,
		backlog:    oneOf[time.Duration](rng, 0, 0, 0, 1, 200, 2000) * time.Microsecond,
	}
}

func (s settings) options() []devctx.Option {
	if s == (settings{}) {
		return nil
	}
	options := []devctx.Option{
		devctx.WithCompletion(s.completion), devctx.WithSpinBudget(s.spin), devctx.WithPolicy(s.policy),
		devctx.WithLanes(s.lanes), devctx.WithQueueDepth(s.depth), devctx.WithStagingBytes(stagingBytes),
		devctx.WithMemoryLimit(s.limit),
	}
	if s.backlog > 0 {
		options = append(options, devctx.WithBacklog(s.backlog))
	}
	return options
}

func (s settings) String() string {
	if s == (settings{}) {
		return "(defaults)"
	}
	return fmt.Sprintf("(%s, spin %s, policy %d, %d lanes, depth %d, backlog %s, observed %t)",
		s.completion, s.spin, s.policy, s.lanes, s.depth, s.backlog, s.observed)
}
