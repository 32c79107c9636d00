package engine

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// picking is the state of the device's policy.
type picking struct {
	_    [64]byte
	turn atomic.Uint32
}

// crowded is a load at which the exact least is not worth reading every lane for.
const crowded = 32

// fixedLane is the lane that s must take, or nil if the policy has a choice.
func (t Target) fixedLane(s *submission) *lane {
	switch d := t.Device; {
	case t.Stream != nil:
		return t.Stream.lane
	case s.draft.plan.Urgent && d.cfg.Policy != Single:
		return d.urgentLane()
	case len(d.own) == 1:
		return d.own[0]
	case d.cfg.Policy == RoundRobin:
		return d.own[(d.picking.turn.Add(1)-1)%uint32(len(d.own))]
	}
	return nil
}

// pick chooses a lane, unless one is fixed, and adds the op to its load.
func (d *Device) pick(p *plan.Plan, fixed *lane, long bool) *lane {
	if fixed != nil {
		return fixed.reserve()
	}
	lanes := d.own
	// Only Submit comes here with a long op. That cannot be held, and so cannot be moved if the
	// op ahead turns out to wait for it. So it gives up a lane only once others have a use for one.
	if long && d.backlog.mixed.Load() {
		lanes = d.longLanes
	}
	// An op that must wait for the last one on a lane loses nothing by following
	// it there, and leaves the other lanes free.
	for _, u := range p.Uses {
		if l, seq := lastWriter(lanes, u); l != nil && l.placed.Load() == seq && l.order.Counter.Load() < seq {
			return l.reserve()
		}
	}
	for _, at := range p.Awaited {
		if id := at.Lane.ID; id < len(lanes) && lanes[id].placed.Load() == at.Seq && at.Pending() {
			return lanes[id].reserve()
		}
	}
	if !long && d.backlog.long.Load() > 0 {
		var room [32]*lane
		free := slices.DeleteFunc(append(room[:0], lanes...), func(l *lane) bool { return l.long.Load() > 0 })
		if len(free) > 0 {
			return leastLoaded(free)
		}
	}
	// Ops that may share a completion tolerate a near miss, and come by the million.
	if p.Short && p.Launches < lanes[0].limits.Launches {
		i := rand.Uint32()
		a, b := lanes[i%uint32(len(lanes))], lanes[i>>16%uint32(len(lanes))]
		if loadA, loadB := a.load.Load(), b.load.Load(); min(loadA, loadB) >= crowded {
			if loadB < loadA {
				a = b
			}
			return a.reserve()
		}
	}
	// Work that recurs on a buffer finds its fused chains on the lane that it last took.
	for _, u := range p.Uses {
		if l, _ := lastWriter(lanes, u); u.Write && l != nil && l.reserveIfIdle() {
			return l
		}
	}
	return leastLoaded(lanes)
}

// preferredLane is where a held op's fused chains are likely to be.
func (d *Device) preferredLane(p *plan.Plan) int {
	for _, u := range p.Uses {
		if l, _ := lastWriter(d.own, u); u.Write && l != nil {
			return l.order.ID
		}
	}
	return admit.AnyLane
}

// lastWriter is the one of lanes that lately wrote what u uses, or nil.
func lastWriter(lanes []*lane, u resource.Use) (_ *lane, seq uint64) {
	if id, seq, ok := u.Hint().Get(); ok && id < len(lanes) {
		return lanes[id], seq
	}
	return nil, 0
}

func leastLoaded(lanes []*lane) *lane {
	best, least := lanes[0], int32(math.MaxInt32)
	for _, l := range lanes {
		if l.reserveIfIdle() {
			return l
		}
		if load := max(l.load.Load(), 1); load < least {
			best, least = l, load
		}
	}
	return best.reserve()
}

// HasIdleLane reports whether an op submitted now could start at once.
func (d *Device) HasIdleLane() bool {
	return slices.ContainsFunc(d.own, func(l *lane) bool { return l.load.Load() == 0 })
}

func (l *lane) reserve() *lane {
	l.load.Add(1)
	return l
}

// reserveIfIdle keeps two submitters from taking the same idle lane.
func (l *lane) reserveIfIdle() bool { return l.load.Load() == 0 && l.load.CompareAndSwap(0, 1) }
