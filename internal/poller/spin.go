package poller

import "runtime"

const (
	maxSpinners = 4
	// loadsPerClockRead keeps the clock's cost out of the spin's reaction time.
	loadsPerClockRead = 32
)

// Spin is the first rung of the ladder: the waiter polls the counter itself, for
// the spin budget at most. If the counter reaches seq, Spin retires everything
// up to there and returns true.
func (w *Watch) Spin(seq uint64, estimate *Estimate) bool {
	return w.spin(seq, Now()+w.budget, estimate)
}

// Sprint is Spin for an entry that is next to end, with the budget counted from
// when it was enqueued. So however many futures a select names, it costs one budget.
func (w *Watch) Sprint(seq uint64, since int64, estimate *Estimate) {
	if deadline := since + w.budget; w.next.Load() == seq && Now() < deadline {
		w.spin(seq, deadline, estimate)
	}
}

func (w *Watch) spin(seq uint64, deadline int64, estimate *Estimate) bool {
	reached := w.Reached()
	if reached < seq && w.budget > 0 && !estimate.exceeds(2*w.budget) {
		r := w.reactor
		if r.spinners.Add(1) <= r.spinnerLimit.Load() {
			reached = w.spinUntil(seq, deadline)
		}
		r.spinners.Add(-1)
	}
	if reached < seq {
		return false
	}
	w.collect(reached, BySpin)
	return true
}

func (w *Watch) spinUntil(seq uint64, deadline int64) (reached uint64) {
	for Now() < deadline {
		for range loadsPerClockRead {
			if reached = w.Reached(); reached >= seq {
				return reached
			}
		}
	}
	return reached
}

// countProcs follows GOMAXPROCS, which can change and is too dear to read per op.
// With one processor a spinner would only keep out the goroutine it waits for.
func (r *Reactor) countProcs() {
	procs := int32(runtime.GOMAXPROCS(0))
	if limit := min(procs/2, maxSpinners); limit != r.spinnerLimit.Load() {
		r.spinnerLimit.Store(limit)
	}
}
