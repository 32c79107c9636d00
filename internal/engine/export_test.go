package engine

import (
	"slices"

	"github.com/gpuasync/gpuasync/internal/plan"
)

// InFlight is Stats().InFlight without the provider calls that Stats makes.
func (d *Device) InFlight() (ops int) {
	for _, l := range d.lanes.list() {
		ops += int(l.load.Load())
	}
	return ops + d.gate.machine.Held()
}

// Queued is the commands of the ops that wait for room on a lane.
func (d *Device) Queued() (commands int) {
	for _, l := range d.lanes.list() {
		l.mu.Lock()
		commands += l.queue.Queued()
		l.mu.Unlock()
	}
	return commands
}

// Activities is how many things Close would wait for.
func (d *Device) Activities() int { return d.domain.Active.Count() }

// Probed is how many lanes the fault probe's next tick would look at.
func (d *Device) Probed() int {
	d.lanes.mu.Lock()
	defer d.lanes.mu.Unlock()
	return len(d.lanes.armed)
}

// Expected is how many nanoseconds an op is expected to take on the device's own lanes, or 0.
func (d *Device) Expected(op *plan.Node) int64 {
	var p plan.Plan
	if err := p.Lay(op, d.store); err != nil {
		panic(err)
	}
	steps := p.AppendKinds(nil, &d.kinds, d.domain.Driver)
	if forecast := steps.Forecast(); forecast.Trusted {
		return forecast.Mean
	}
	return 0
}

// Stalled is how many lanes have a batch that is placed, and waits to be issued.
func (d *Device) Stalled() (lanes int) {
	for _, l := range d.lanes.list() {
		if l.progress.stalled.Load() {
			lanes++
		}
	}
	return lanes
}

// Ended is the sum of the lanes' counters.
func (d *Device) Ended() (ops uint64) {
	for _, l := range d.lanes.list() {
		ops += l.order.Counter.Load()
	}
	return ops
}

// AwaitsIssuer reports whether one lane's issuer is waiting for another's.
func (d *Device) AwaitsIssuer() bool {
	return slices.ContainsFunc(d.lanes.list(), func(l *lane) bool { return l.progress.waiters.Load() > 0 })
}
