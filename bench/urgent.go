package bench

import (
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// urgentBesideCopies times urgent requests of 1 KiB beside 128 clients whose requests
// copy 4 MiB each way, which is several times the staging memory.
func (r *rig) urgentBesideCopies(key string) error {
	const (
		clients = 128
		// Far beyond the target, so that a slow answer is timed rather than dropped.
		timeout = 500 * time.Millisecond
	)
	words := r.wordsIn(4)
	large, err := r.newDesk(clients, words)
	if err != nil {
		return err
	}
	small, err := r.newDesk(probesPerSecond, requestWords)
	if err != nil {
		return err
	}
	bulk, probe := question{grid: ops.Grid1D(words, 256), up: words, down: words}, smallQuestion(0)
	probe.urgent = true
	run, others, err := r.playBeside(closedLoop{clients, 0, large.asking(bulk)}, timeout, small.asking(probe))
	if err != nil {
		return err
	}
	r.report.addValue(key, quantile(run.latencies(), 0.5))
	r.report.addValue(key+"_p99", quantile(run.latencies(), 0.99))
	r.report.addValue(key+"_others_per_s", r.perSecond(others))
	return nil
}

// urgentFlood gives an ordinary tenant's share of the answers, while urgent clients alone
// could keep the device busy. If at most eight urgent ops in a row pass another, that is a ninth.
func (r *rig) urgentFlood(key string) error {
	const clients = 32
	op, err := r.fillingMillisecond()
	if err != nil {
		return err
	}
	outcomes, err := r.play(launches(clients, loadTimeout, op, r.dev), launches(clients, loadTimeout, op.Urgent(), r.dev))
	if err != nil {
		return err
	}
	ordinary, urgent := outcomes[0], outcomes[1]
	r.report.addValue(key, float64(ordinary.inWindow)/float64(max(1, ordinary.inWindow+urgent.inWindow)))
	r.report.addValue(key+"_ordinary_per_s", r.perSecond(ordinary))
	r.report.addValue(key+"_urgent_per_s", r.perSecond(urgent))
	return nil
}
