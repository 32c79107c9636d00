package admit

import "time"

// This file is how a Gate knows whether the device has room.

const (
	// Brief ops may queue this many horizons deep, since their batches form in that queue.
	briefHorizons = 4
	// The device is full once the Wide ops in flight take fullFraction of it.
	fullFraction = 0.75
	// patience is how long an op may stay in flight past all expectation and still take up room.
	// After that the op may be waiting for the host, or for an op that is held.
	patience = int64(50 * time.Millisecond)
)

// resources is a set of the things that can lack room.
type resources uint8

const (
	device resources = 1 << iota
	lanes
	bus
)

func (j *Job[T]) needs() (needs resources) {
	if j.Class != Narrow {
		needs |= device
	}
	if j.Class != Brief && j.Stream == nil {
		needs |= lanes
	}
	if j.Bytes > 0 {
		needs |= bus
	}
	return needs
}

// accounts are the sums over the counted ops in flight.
type accounts struct {
	wide struct {
		ops, device int64
		fraction    float64
		since       int64 // when the first of the ops can have begun
	}
	urgent   int64 // the DeviceTime of the urgent ops
	laneTime int64
	bytes    int64

	// progressAt is when an op that is not Brief last ended, or was sent with no other in flight.
	progressAt  int64
	nextOverdue int64
	// briefSeen is the Brief time in flight as it has stood since briefSince, and briefStuck the part of that which is overdue.
	briefSeen, briefSince, briefStuck int64
}

// lacking is what j needs that has no room.
func (g *Gate[T]) lacking(j *Job[T], now int64) (lacks resources) {
	needs := j.needs()
	if needs&device != 0 && !g.deviceHasRoom(j, now) {
		lacks |= device
	}
	if needs&lanes != 0 && !g.lanesHaveRoom(j, now) {
		lacks |= lanes
	}
	if needs&bus != 0 && g.bytes+g.busPart(j) > g.cfg.Bytes {
		lacks |= bus
	}
	return lacks
}

func (g *Gate[T]) deviceHasRoom(j *Job[T], now int64) bool {
	brief, w := g.brief.Load()-g.briefStuck, &g.wide
	switch {
	case j.Urgent:
		return g.urgent <= g.cfg.Horizon
	case j.Class == Brief:
		return brief <= briefHorizons*g.cfg.Horizon
	}
	// excess is by how much the work ahead of the op is over one horizon. The op's own copies can go while that work ends.
	excess := brief - g.cfg.Horizon - CopyTime(j.Bytes)
	if w.fraction <= fullFraction {
		return excess <= 0
	}
	// The work ahead shrinks only while the first op runs. However late that one is, the others have not begun.
	if excess += w.device; excess > w.device/w.ops {
		return false
	}
	return g.reached(w.since+excess, now)
}

// lanesHaveRoom lends an op the spare lane once the others have stood still for several times as long
// as the op takes. So brief ops have that lane most of the time, and very long ops shut nobody out.
func (g *Gate[T]) lanesHaveRoom(j *Job[T], now int64) bool {
	const standstill = 4
	full := g.cfg.Horizon * g.cfg.Lanes
	j.Spare = g.laneTime == full && !j.Endless && g.reached(g.progressAt+standstill*j.Takes, now)
	return g.laneTime < full || j.Spare
}

// reached reports whether a time has come. If not, Next is due by then.
func (g *Gate[T]) reached(at, now int64) bool {
	if at > now {
		g.due = min(g.due, at)
	}
	return at <= now
}

// streamHasRoom lets an op queue on its stream as deeply as its deadline allows, as the op can go nowhere else.
func (g *Gate[T]) streamHasRoom(j *Job[T], now int64) bool {
	if j.Stream == nil {
		return true
	}
	ahead := j.Stream.ahead.Load()
	return ahead <= g.cfg.Horizon || j.outlasts(ahead, now)
}

// lanePart counts an op as one horizon at most, so that however long the op is, it takes only its own lane.
func (g *Gate[T]) lanePart(j *Job[T]) int64 {
	if j.Endless {
		return g.cfg.Horizon
	}
	return min(j.Takes, g.cfg.Horizon)
}

// busPart leaves room for two copies of any size, which may go in opposite directions.
func (g *Gate[T]) busPart(j *Job[T]) int64 { return min(j.Bytes, g.cfg.Bytes/2) }

func (g *Gate[T]) count(j *Job[T], now int64) {
	j.counted, j.onBus = true, true
	g.bytes += g.busPart(j)
	g.account(j, +1, now)
	if j.Class == Brief {
		return
	}
	// While nothing ends the wait doubles each time, so few ops pile up behind one that is merely slow.
	j.overdueAt = now + 2*(g.wide.device+j.Takes) + max(patience, now-g.progressAt)
	g.nextOverdue = min(g.nextOverdue, j.overdueAt)
}

func (g *Gate[T]) uncount(j *Job[T], now int64) {
	if j.counted {
		j.counted = false
		g.account(j, -1, now)
	}
}

func (g *Gate[T]) uncountBytes(j *Job[T]) {
	if j.onBus {
		j.onBus = false
		g.bytes -= g.busPart(j)
	}
}

func (g *Gate[T]) account(j *Job[T], sign, now int64) {
	if j.needs()&lanes != 0 {
		g.laneTime += sign * g.lanePart(j)
	}
	if j.Urgent {
		g.urgent += sign * j.DeviceTime
	}
	switch w := &g.wide; j.Class {
	case Brief:
		g.brief.Add(sign * j.DeviceTime)
	case Wide:
		if w.ops == 0 || sign < 0 {
			w.since = now
		}
		w.ops, w.device, w.fraction = w.ops+sign, w.device+sign*j.DeviceTime, w.fraction+float64(sign)*float64(j.Fraction)
	}
}

// uncountOverdue stops counting the ops that are overdue.
func (g *Gate[T]) uncountOverdue(now int64) {
	if brief := g.brief.Load(); brief != g.briefSeen {
		g.briefSeen, g.briefSince, g.briefStuck = brief, now, min(g.briefStuck, brief)
	} else if now-g.briefSince >= patience {
		g.briefStuck = brief
	}
	if now < g.nextOverdue {
		return
	}
	g.nextOverdue = Never
	for j := g.newest; j != nil; j = j.older {
		switch {
		case !j.counted:
		case now >= j.overdueAt:
			g.uncount(j, now)
			g.uncountBytes(j)
		default:
			g.nextOverdue = min(g.nextOverdue, j.overdueAt)
		}
	}
}

// Due is when to call Next again, after it has returned nil, if nothing else happens first.
func (g *Gate[T]) Due() (at int64, ok bool) {
	at = min(g.due, g.nextOverdue)
	if g.briefSeen > g.briefStuck {
		at = min(at, g.briefSince+patience)
	}
	return at, at != Never && g.Held() > 0
}
