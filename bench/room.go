package bench

import (
	"errors"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

// The room cases offer requests that the device has room for, in conditions that may
// mislead the library. Each key is the share that is answered in time.

const (
	briefKernel = 20 * time.Microsecond
	// probesAtOnce is over twice as many as arrive within a deadline.
	probesAtOnce = 64
)

// roomAfterWarmUp first shows the library a kernel and grid taking longer than their deadline will be.
func (r *rig) roomAfterWarmUp(key string) error {
	d, err := r.newDesk(probesAtOnce, requestWords)
	if err != nil {
		return err
	}
	q := smallQuestion(30 * time.Millisecond)
	if q.grid, err = fillingGrid(r.slowScale, 1); err != nil {
		return err
	}
	for range 4 {
		if err := d.ask(r.ctx, q); err != nil {
			return err
		}
	}
	q.length = briefKernel
	long := r.delayFor(r.window(loadLeadIn + loadWindow))
	return r.roomBeside(key, launches(2, 0, long, r.dev), 20*time.Millisecond, d, q)
}

// roomBesideNoDeadline has 100 ms of work waiting, none of which has a deadline.
func (r *rig) roomBesideNoDeadline(key string) error {
	d, err := r.newDesk(probesAtOnce, requestWords)
	if err != nil {
		return err
	}
	long, err := r.fillingMillisecond()
	if err != nil {
		return err
	}
	return r.roomBeside(key, launches(100, 0, long, r.dev), loadTimeout, d, smallQuestion(briefKernel))
}

func (r *rig) fillingMillisecond() (voidOp, error) {
	grid, err := fillingGrid(r.delay, 1)
	return r.delay.Launch(grid, uint64(time.Millisecond)), err
}

func (r *rig) roomBeside(key string, neighbours closedLoop, timeout time.Duration, d *desk, q question) error {
	run, others, err := r.playBeside(neighbours, timeout, d.asking(q))
	if err != nil {
		return err
	}
	r.report.addValue(key, 1-run.missedShare())
	r.addLatencies(key, run.latencies())
	r.report.addValue(key+"_others_per_s", r.perSecond(others))
	return nil
}

func (r *rig) addLatencies(key string, latencies []float64) {
	r.report.addValue(key+"_calls", float64(len(latencies)))
	r.report.addValue(key+"_median_us", quantile(latencies, 0.5))
	r.report.addValue(key+"_p99_us", quantile(latencies, 0.99))
}

func (r *rig) addOutcome(key string, o outcome) {
	r.report.addValue(key, o.answeredShare())
	r.report.addValue(key+"_by_time", o.answeredByTime())
	r.addLatencies(key, o.latencies)
}

// roomScalar has two clients of one kernel and grid, whose length an argument sets.
// It reports the client that fares worse.
func (r *rig) roomScalar(key string) error {
	var loops []closedLoop
	for _, length := range []time.Duration{briefKernel, 20 * time.Millisecond} {
		d, err := r.newDesk(1, requestWords)
		if err != nil {
			return err
		}
		loops = append(loops, closedLoop{1, loadTimeout, d.asking(smallQuestion(length))})
	}
	outcomes, err := r.play(loops...)
	if err != nil {
		return err
	}
	brief, long := outcomes[0], outcomes[1]
	r.report.addValue(key, min(brief.answeredShare(), long.answeredShare()))
	r.report.addValue(key+"_by_time", min(brief.answeredByTime(), long.answeredByTime()))
	r.addLatencies(key+"_brief", brief.latencies)
	return nil
}

// roomOnBusyCores has clients rather than arrivals, which busy cores would make late
// before the library saw them.
func (r *rig) roomOnBusyCores(key string) error {
	const clients = 8
	d, err := r.newDesk(clients, requestWords)
	if err != nil {
		return err
	}
	return r.onBusyCores(func() error {
		return r.roomFor(key, closedLoop{clients, loadTimeout, d.asking(smallQuestion(time.Millisecond))})
	})
}

func (r *rig) roomFor(key string, loop closedLoop) error {
	outcomes, err := r.play(loop)
	if err == nil {
		r.addOutcome(key, outcomes[0])
	}
	return err
}

func (r *rig) roomBesideSignal(key string) error { return r.roomBesideSignalOn(key, r.dev) }

func (r *rig) roomBesideSignalOnStream(key string) error {
	stream, err := r.dev.NewStream(0)
	if err != nil {
		return err
	}
	return errors.Join(r.roomBesideSignalOn(key, stream), stream.Close())
}

func (r *rig) roomBesideSignalOn(key string, on devctx.Target) error {
	const clients = 32
	d, err := r.newDesk(clients, requestWords)
	if err != nil {
		return err
	}
	// The kernel outlasts the deadline of the last request.
	return r.whileWaiting(on, r.window(loadLeadIn+loadWindow)+2*loadTimeout, nil, func() error {
		return r.roomFor(key, closedLoop{clients, loadTimeout, d.asking(smallQuestion(briefKernel))})
	})
}

// whileWaiting calls fn beside a kernel that uses the given memory and waits for a signal.
// The kernel ends when fn returns, or else by itself at the limit.
func (r *rig) whileWaiting(on devctx.Target, limit time.Duration, uses []ops.Memory, fn func() error) error {
	flag, err := ops.NewSignal(r.dev)
	if err != nil {
		return err
	}
	defer flag.Free()
	waiting := r.gate.Launch(oneThread, flag, uint64(limit)).Using(uses...).Submit(r.ctx, on)
	err = fn()
	flag.Store(1)
	_, waitErr := waiting.Await(r.ctx)
	return errors.Join(err, waitErr)
}
