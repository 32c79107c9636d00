package bench

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// A closedLoop is clients that each make a call as soon as their last has returned.
type closedLoop struct {
	clients int
	timeout time.Duration // of each call, or 0 for no deadline
	call    func(ctx context.Context) error
}

// An outcome is what became of the calls of a closed loop that ended after the lead-in.
type outcome struct {
	answered         int           // succeeded by their deadlines
	inWindow         int           // those of answered that ended within the window
	waited, rewarded time.Duration // the time spent in all calls, and in those answered
	latencies        []float64     // of all calls, in microseconds
}

func (o *outcome) add(other outcome) {
	o.answered += other.answered
	o.inWindow += other.inWindow
	o.waited += other.waited
	o.rewarded += other.rewarded
	o.latencies = append(o.latencies, other.latencies...)
}

func (o outcome) answeredShare() float64 { return float64(o.answered) / float64(len(o.latencies)) }

// answeredByTime weighs each call by its length. A client that is stuck makes few calls,
// so by count a few quick clients would hide it.
func (o outcome) answeredByTime() float64 { return o.rewarded.Seconds() / o.waited.Seconds() }

// playLoops runs the loops side by side through a lead-in and a window, and returns an
// outcome for each. Calls with no deadline are cancelled soon after the window.
func playLoops(ctx context.Context, leadIn, window time.Duration, loops ...closedLoop) ([]outcome, error) {
	var (
		clients  sync.WaitGroup
		mu       sync.Mutex
		firstErr error
	)
	outcomes := make([]outcome, len(loops))
	from := time.Now().Add(leadIn)
	for i, l := range loops {
		for range l.clients {
			clients.Go(func() {
				own, err := l.playClient(ctx, from, from.Add(window))
				mu.Lock()
				defer mu.Unlock()
				outcomes[i].add(own)
				firstErr = cmp.Or(firstErr, err)
			})
		}
	}
	clients.Wait()
	return outcomes, cmp.Or(ctx.Err(), firstErr)
}

// playClient judges at least one call, unless it fails.
func (l closedLoop) playClient(ctx context.Context, from, until time.Time) (o outcome, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if l.timeout == 0 {
		defer time.AfterFunc(time.Until(until)+loadTimeout, cancel).Stop()
	}
	for {
		made := time.Now()
		err := l.callOnce(ctx)
		over := time.Now()
		if err != nil && !isShed(err) && ctx.Err() == nil {
			return o, err
		}
		if took := max(over.Sub(made), 1); !over.Before(from) {
			o.waited += took
			o.latencies = append(o.latencies, microseconds(took))
			if err == nil && (l.timeout == 0 || took <= l.timeout) {
				o.answered++
				o.rewarded += took
				if over.Before(until) {
					o.inWindow++
				}
			}
		}
		if !over.Before(until) || ctx.Err() != nil {
			return o, nil
		}
	}
}

func (l closedLoop) callOnce(ctx context.Context) error {
	if l.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	}
	return l.call(ctx)
}

// play runs closed loops for the usual lead-in and window.
func (r *rig) play(loops ...closedLoop) ([]outcome, error) {
	return playLoops(r.ctx, r.window(loadLeadIn), r.window(loadWindow), loops...)
}

// playBeside runs an open loop of probes while neighbours run a closed one.
func (r *rig) playBeside(neighbours closedLoop, timeout time.Duration, probe func(context.Context) error) (loopRun, outcome, error) {
	var (
		background    sync.WaitGroup
		outcomes      []outcome
		neighboursErr error
	)
	background.Go(func() { outcomes, neighboursErr = r.play(neighbours) })
	run, err := openLoop{
		perSecond: probesPerSecond, leadIn: r.window(loadLeadIn), window: r.window(loadWindow),
		timeout: timeout, lengths: always(0)(),
	}.play(func(ctx context.Context, _ time.Duration) error { return probe(ctx) })
	background.Wait()
	return run, outcomes[0], cmp.Or(err, neighboursErr)
}

// launches is a closed loop of one op.
func launches(clients int, timeout time.Duration, op voidOp, on devctx.Target) closedLoop {
	return closedLoop{clients, timeout, func(ctx context.Context) error { return byRun(ctx, op, on) }}
}

// perSecond is the rate of answers within the window.
func (r *rig) perSecond(o outcome) float64 {
	return float64(o.inWindow) / microseconds(r.window(loadWindow)) * 1e6
}
