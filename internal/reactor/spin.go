package reactor

import (
	"context"
	"runtime"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

const (
	maxSpinners = 4
	// Work expected within napWorth budgets is spun for to its end. The reactor's
	// nap, spin and two thread wakes would use most of that CPU, and add latency.
	napWorth = 6
	// loadsPerClockRead keeps the clock's cost out of the spin's reaction time.
	loadsPerClockRead = 32
)

// Spin comes before any parking: the waiter polls the counter itself, for
// the spin budget or until ctx ends. If the counter reaches seq, Spin retires everything up to
// there and returns true.
func (w *Watch) Spin(ctx context.Context, seq uint64, takes estimate.Duration) bool {
	patience := int64(0)
	if takes.Mean <= napWorth*w.budget {
		patience = min(takes.Mean, longestSpin) + w.budget
	} else if w.mayEndSoon(takes) {
		patience = w.budget
	}
	return w.spin(ctx, seq, patience)
}

func (w *Watch) mayEndSoon(takes estimate.Duration) bool {
	return takes.Mean-2*takes.Spread <= w.budget
}

// Sprint is Spin for an entry that is next to end, with the budget counted from
// when it was enqueued. So however many futures a select names, it costs one budget.
func (w *Watch) Sprint(seq uint64, since int64, takes estimate.Duration) {
	if w.next.Load() == seq && w.mayEndSoon(takes) {
		w.spin(context.Background(), seq, min(since+w.budget-Now(), w.budget))
	}
}

func (w *Watch) spin(ctx context.Context, seq uint64, patience int64) bool {
	reached := w.Reached()
	if reached < seq && patience > 0 {
		r := w.reactor
		if r.spinners.Add(1) <= r.spinnerLimit.Load() {
			reached = w.spinUntil(ctx, seq, Now()+patience)
		}
		r.spinners.Add(-1)
	}
	if reached < seq {
		return false
	}
	w.collect(reached, BySpin)
	return true
}

func (w *Watch) spinUntil(ctx context.Context, seq uint64, deadline int64) (reached uint64) {
	loads := loadsPerClockRead
	if w.refresh != nil {
		loads = 1 // dearer than the clock
	}
	for now := Now(); now < deadline && ctx.Err() == nil; {
		if w.yield {
			runtime.Gosched()
		}
		for range loads {
			if reached = w.Reached(); reached >= seq {
				return reached
			}
		}
		w.runningAt.Store(now)
		now = Now()
	}
	return reached
}

// countProcs follows GOMAXPROCS, which can change and is too dear to read per op.
// With one processor a spinner would only keep out the goroutine it waits for.
func (r *Reactor) countProcs() {
	if limit := int32(min(runtime.GOMAXPROCS(0)/2, maxSpinners)); limit != r.spinnerLimit.Load() {
		r.spinnerLimit.Store(limit)
	}
}
