package engine

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// This file chooses the lane of an op that has passed the gate.
//
// A GPU has few hardware queues, and gives one to each stream that has work. With more such
// streams than queues, an op can end up behind another stream's long kernel. So a device keeps
// no more lanes busy than there are queues, and keeps brief ops off the lanes that have long ones.
//
// An op is long unless it is brief. A long op is lengthy if its time is unknown or over lengthyTime,
// and endless if it may be waiting for the host.

// picking is the state of the device's policy.
type picking struct {
	// longLanes counts the lanes that have long ops, the lanes of streams among them.
	longLanes atomic.Int32
	// lengthy and endless count such ops on all lanes.
	lengthy, endless atomic.Int32
	// spareWanted says that long ops must leave a queue free, as another op has come beside them.
	spareWanted atomic.Bool

	_    [64]byte
	turn atomic.Uint32
	// mu keeps two long ops from choosing one idle lane.
	mu sync.Mutex
}

// An occupancy is a lane's long ops, queued or in flight.
type occupancy struct {
	ops, lengthy atomic.Int32
	// endsAt is when they are expected to have ended. It is written under picking.mu.
	endsAt atomic.Int64
}

const (
	// lengthyTime is more than other lanes may be held up for, by a driver call that waits for running kernels.
	lengthyTime = int64(5 * time.Millisecond)
	// endlessTime is what an op that may wait for the host counts as, so that its lane is the last resort.
	endlessTime = int64(time.Hour)
	// deepLoad is a load at which the exact least is not worth reading every lane for.
	deepLoad = 32
)

// fixedLane is the lane that an op must take, or nil if the policy has a choice.
func (t Target) fixedLane(p *plan.Plan) *lane {
	switch d := t.Device; {
	case t.Stream != nil:
		return t.Stream.lane
	case p.Urgent && d.cfg.Policy != Single:
		return d.urgentLane()
	case len(d.own) == 1:
		return d.own[0]
	case d.cfg.Policy == RoundRobin:
		return d.own[(d.picking.turn.Add(1)-1)%uint32(len(d.own))]
	}
	return nil
}

// pick sets the op's lane, and adds the op to that lane's load.
func (d *Device) pick(s *submission) *lane {
	p, long := &d.picking, s.cost.Class != admit.Brief
	if (!long || s.draft.fixed != nil) && p.longLanes.Load() > 0 && !p.spareWanted.Load() {
		p.spareWanted.Store(true)
	}
	if long {
		p.mu.Lock()
		defer p.mu.Unlock()
	}
	switch s.lane = cmp.Or(s.draft.fixed, d.laneToFollow(&s.draft.plan)); {
	case s.lane != nil:
		s.lane.load.Add(1)
	case long:
		s.lane = d.pickForLong(s.draft)
	default:
		s.lane = d.pickForBrief(&s.draft.plan)
	}
	if long {
		s.occupyLane()
	}
	return s.lane
}

// laneToFollow is a lane whose last op this one must wait for, or nil. The op loses nothing by
// following it there, and leaves the other lanes free.
func (d *Device) laneToFollow(p *plan.Plan) *lane {
	for _, u := range p.Uses {
		if id, seq, ok := u.Hint().Get(); ok && id < len(d.own) && d.own[id].isLast(seq) {
			return d.own[id]
		}
	}
	for _, at := range p.Awaited {
		if id := at.Lane.ID; id < len(d.own) && d.own[id].isLast(at.Seq) {
			return d.own[id]
		}
	}
	return nil
}

// laneWriting is a lane that has yet to write memory which the op uses, or nil.
func (d *Device) laneWriting(p *plan.Plan) *lane {
	for _, u := range p.Uses {
		if id, seq, ok := u.Hint().Get(); ok && id < len(d.own) && d.own[id].order.Counter.Load() < seq {
			return d.own[id]
		}
	}
	return nil
}

func (l *lane) isLast(seq uint64) bool { return l.placed.Load() == seq && l.order.Counter.Load() < seq }

func (d *Device) pickForBrief(p *plan.Plan) *lane {
	lanes := d.own
	if long := int(d.picking.longLanes.Load()); long > 0 {
		if free := d.lanesWithNoLongOp(make([]*lane, 0, 32), max(d.domain.Info.Queues-long, 1)); len(free) > 0 {
			lanes = free
		}
	}
	// Ops that come by the million tolerate a near miss.
	i := rand.Uint32()
	a, b := lanes[i%uint32(len(lanes))], lanes[i>>16%uint32(len(lanes))]
	if loadA, loadB := a.load.Load(), b.load.Load(); min(loadA, loadB) >= deepLoad {
		if loadB < loadA {
			a = b
		}
		a.load.Add(1)
		return a
	}
	return takeLeastLoaded(lanes, p)
}

func (d *Device) pickForLong(op *draft) *lane {
	queues := d.domain.Info.Queues - int(d.picking.longLanes.Load())
	if d.picking.spareWanted.Load() && !op.job.Spare {
		queues--
	}
	var best *lane
	least, now := int64(math.MaxInt64), reactor.Now()
	for _, l := range d.own {
		// A lane that is overdue is as poor a choice as one with that much left.
		if left := l.long.endsAt.Load() - now; l.long.ops.Load() > 0 && max(left, -left) < least {
			best, least = l, max(left, -left)
		}
	}
	if least > endlessTime/2 {
		queues = max(queues, 1)
	}
	if free := d.lanesWithNoLongOp(make([]*lane, 0, 32), queues); len(free) > 0 {
		return takeLeastLoaded(free, &op.plan)
	}
	best = cmp.Or(best, d.own[0])
	best.load.Add(1)
	return best
}

func (d *Device) lanesWithNoLongOp(free []*lane, most int) []*lane {
	for _, l := range d.own {
		if len(free) < most && l.long.ops.Load() == 0 {
			free = append(free, l)
		}
	}
	return free
}

// takeLeastLoaded adds an op to the load of one of lanes. Work that recurs on a buffer finds its
// graphs on the lane that it last took, so that lane is preferred if it is idle.
func takeLeastLoaded(lanes []*lane, p *plan.Plan) *lane {
	for _, u := range p.Uses {
		if id, _, ok := u.Hint().Get(); ok && u.Write {
			if i := slices.IndexFunc(lanes, func(l *lane) bool { return l.order.ID == id }); i >= 0 && lanes[i].takeIfIdle() {
				return lanes[i]
			}
		}
	}
	best, least := lanes[0], int32(math.MaxInt32)
	for _, l := range lanes {
		if l.takeIfIdle() {
			return l
		}
		if load := max(l.load.Load(), 1); load < least {
			best, least = l, load
		}
	}
	best.load.Add(1)
	return best
}

// takeIfIdle keeps two submitters from taking the same idle lane.
func (l *lane) takeIfIdle() bool { return l.load.Load() == 0 && l.load.CompareAndSwap(0, 1) }

// HasIdleLane reports whether an op submitted now could start at once.
func (d *Device) HasIdleLane() bool {
	return slices.ContainsFunc(d.own, func(l *lane) bool { return l.load.Load() == 0 })
}

// occupyLane counts a long op on its lane. The caller holds picking.mu.
func (s *submission) occupyLane() {
	long, from := &s.lane.long, reactor.Now()
	if long.ops.Load() > 0 {
		from = max(from, long.endsAt.Load())
	}
	if s.cost.Endless {
		from += endlessTime
	}
	long.endsAt.Store(from + s.cost.Takes)
	s.countLong(+1)
}

// vacateLane undoes occupyLane, for an op of any class.
func (s *submission) vacateLane() {
	if s.cost.Class != admit.Brief {
		s.countLong(-1)
	}
}

func (s *submission) countLong(sign int32) {
	long, p := &s.lane.long, &s.dev.picking
	if long.ops.Add(sign) == max(sign, 0) {
		p.longLanes.Add(sign)
	}
	if !s.known || s.cost.Takes > lengthyTime {
		long.lengthy.Add(sign)
		p.lengthy.Add(sign)
	}
	if s.cost.Endless {
		p.endless.Add(sign)
	}
}

// besideLengthy reports whether a driver call for this lane that waits for running kernels might wait for long.
func (l *lane) besideLengthy() bool {
	p := &l.dev.picking
	return p.endless.Load() > 0 || p.lengthy.Load() > l.long.lengthy.Load()
}
