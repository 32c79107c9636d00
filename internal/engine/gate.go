package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/estimate"
	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// A gate drives the device's admit.Gate, the one place where ops wait for the device. It adds a
// lock, a clock and a timer, and wakes the submitters of the ops that may go.
type gate struct {
	machine admit.Gate[*submission] // mu, but for the calls that need no lock
	// own is the share of the ops that are given to the Device itself, or to a stream.
	own admit.Share
	// shares counts the other shares that are open.
	shares atomic.Int32

	mu      sync.Mutex
	timer   *time.Timer // mu
	timerAt int64       // mu; admit.Never unless the timer is set
	// everHeld counts the ops that the gate has held, so that Stats has them before any lane does.
	everHeld atomic.Uint64
}

func (d *Device) openGate() {
	g := &d.gate
	g.own.Weight, g.timerAt = 1, admit.Never
	g.machine.Init(admit.Config{
		Horizon: int64(cmp.Or(d.cfg.Backlog, admit.DefaultHorizon)),
		// One hardware queue is left for brief ops, urgent ops and streams.
		Lanes: int64(max(min(len(d.own), d.domain.Info.Queues-1), 1)),
		// Small requests never wait for staging behind large ones.
		Bytes: int64(d.cfg.StagingBytes / 4 * 3),
	})
}

// passGate prices the op, and returns once the device has room for it.
func (s *submission) passGate(ctx context.Context, t Target) error {
	d, p, g := s.draft, &s.draft.plan, &s.dev.gate
	s.steps = p.AppendKinds(s.steps, &s.dev.kinds, s.dev.domain.Driver)
	forecast, bytes := s.steps.Forecast(), p.Uploaded+p.Downloaded
	s.cost = admit.Price(admit.Need{Forecast: forecast, Bytes: bytes, Short: p.Short, Signal: p.Signal, Abreast: s.abreast()})
	s.known = forecast.Trusted && !p.Signal
	if s.known {
		// A copy's price is an upper bound, so the reactor is told that its time is anywhere below that.
		half := admit.CopyTime(int64(bytes)) / 2
		s.entry.Takes = estimate.Duration{Mean: forecast.Mean + half, Spread: forecast.Spread + half}
	}
	if d.fixed = t.fixedLane(p); d.fixed != nil {
		s.stream = &d.fixed.atGate
	} else if _, timed := ctx.Deadline(); timed {
		// Ops that each wait for the last fill no lanes, yet make a queue that can outlast a deadline.
		if l := s.dev.laneWriting(p); l != nil {
			s.stream = &l.atGate
		}
	}
	if g.machine.PassBrief(&s.cost, s.stream) {
		s.passage = admit.Briefly
		return nil
	}
	return s.waitAtGate(ctx, t)
}

// abreast is how many brief ops like this one the device can run at once: one on each lane, unless
// they can be branches of a graph. No graph is built while a lengthy op runs.
func (s *submission) abreast() int64 {
	d, p := s.dev, &s.draft.plan
	if p.Customs == 0 && p.Launches <= d.own[0].limits.BranchLaunches && d.picking.lengthy.Load() == 0 {
		return admit.MostAbreast
	}
	return int64(len(d.own))
}

func (s *submission) waitAtGate(ctx context.Context, t Target) error {
	d, g, now := s.draft, &s.dev.gate, reactor.Now()
	d.job = admit.Job[*submission]{
		ID: s, Cost: s.cost, Deadline: admit.Never, Tenant: &g.own, Stream: s.stream,
		Urgent: d.plan.Urgent || (d.fixed != nil && d.fixed.priority > 0), Eager: s.mode != running,
	}
	if t.Share != nil {
		d.job.Tenant = &t.Share.tenant
	}
	if deadline, ok := ctx.Deadline(); ok {
		d.job.Deadline = now + int64(min(time.Until(deadline), 1<<62))
		// A tenant with distant deadlines could otherwise put any amount of work ahead of the others.
		d.job.Eager = d.job.Eager && g.shares.Load() == 0
	} else if backlog := s.dev.cfg.Backlog; s.mode == trying && backlog > 0 {
		// WithBacklog limits a TrySubmit that has no deadline too. This one is at risk once more than the backlog is ahead.
		d.job.Deadline = now + admit.RiskFactor*int64(backlog)
	}
	g.mu.Lock()
	s.passage = g.machine.Enter(&d.job, now)
	if s.passage != admit.Held {
		g.mu.Unlock()
		return nil
	}
	g.everHeld.Add(1)
	s.counted = true
	g.releaseAndUnlock(now)

	// On a busy host the reactor may be waiting for a processor, with work that has long ended.
	for _, l := range s.dev.own {
		l.watch.Collect()
	}
	err := driver.ErrBusy
	if s.mode != trying {
		select {
		case <-d.wake:
			s.passage = admit.WithJob
			return nil
		case <-ctx.Done():
			err = promise.ContextError(ctx)
		case <-s.dev.domain.Done():
			err = s.dev.Err()
		}
	}
	g.mu.Lock()
	wasHeld := g.machine.Withdraw(&d.job)
	g.releaseAndUnlock(reactor.Now())
	if !wasHeld {
		<-d.wake
		s.passage = admit.WithJob
		if s.mode == trying {
			return nil
		}
	}
	return err
}

// releaseAndUnlock wakes the submitters of the held ops that may go now. The caller holds mu.
func (g *gate) releaseAndUnlock(now int64) {
	admitted := make([]chan message, 0, 16)
	for g.machine.Held() > 0 {
		job := g.machine.Next(now)
		if job == nil {
			break
		}
		admitted = append(admitted, job.ID.draft.wake)
	}
	switch at, ok := g.machine.Due(); {
	case ok && g.timer == nil:
		g.timerAt, g.timer = at, time.AfterFunc(time.Duration(at-now), g.tick)
	case ok && at < g.timerAt:
		g.timerAt = at
		g.timer.Reset(time.Duration(at - now))
	case !ok && g.timerAt != admit.Never:
		g.timerAt = admit.Never
		g.timer.Stop()
	}
	g.mu.Unlock()
	pause.Here()
	for _, wake := range admitted {
		wake <- passed
	}
}

func (g *gate) tick() {
	g.mu.Lock()
	g.timerAt = admit.Never
	g.releaseAndUnlock(reactor.Now())
}

// ended gives back the room of a lane's ops whose work has ended, and bounds the first op's time
// on the device. It may run on the reactor.
func (g *gate) ended(chain *reactor.Entry, seen admit.Sighting) (took estimate.Span) {
	var device int64
	locked := false
	took = g.machine.Took(seen)
	for e := chain; e != nil; e = e.Next {
		switch s, _ := e.Owner.(*submission); {
		case s == nil:
		case s.passage == admit.Briefly:
			device += s.cost.DeviceTime
			s.stream.End(&s.cost)
		default:
			if !locked {
				g.mu.Lock()
				locked = true
			}
			if s.passage == admit.Uncounted {
				g.machine.EndUncounted(&s.cost, s.stream)
			} else if span := g.machine.End(&s.draft.job, seen); e == chain {
				took = span
			}
		}
	}
	g.machine.EndBrief(device)
	if !locked && g.machine.Held() == 0 {
		return took
	}
	if !locked {
		g.mu.Lock()
	}
	g.releaseAndUnlock(seen.Ended)
	return took
}

// leaveGate gives back the room that the op still has: all of it if the op never ran, and else that of its staging.
func (s *submission) leaveGate() {
	if s.passage == admit.Held || (s.retired && (s.passage != admit.WithJob || s.cost.Bytes == 0)) {
		return
	}
	g, now := &s.dev.gate, reactor.Now()
	g.mu.Lock()
	switch s.passage {
	case admit.Briefly:
		g.machine.EndBrief(s.cost.DeviceTime)
		s.stream.End(&s.cost)
	case admit.Uncounted:
		g.machine.EndUncounted(&s.cost, s.stream)
	default:
		g.machine.Leave(&s.draft.job, now)
	}
	g.releaseAndUnlock(now)
}
