package engine

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/pause"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Longer chains are resolved on a fresh goroutine, so that waking their waiters does
// not keep the reactor from the other lanes.
const resolveInline = 8

// retire gets the entries whose work has ended. It may run on the reactor.
func (l *lane) retire(chain *reactor.Entry, by reactor.Ending) {
	ops, cost := 0, 0
	expected, jobs := int64(0), false
	for e := chain; e != nil; e = e.Next {
		if s, ok := e.Owner.(*submission); ok {
			ops, cost, expected = ops+1, cost+s.commands, expected+s.weight()
			jobs = jobs || s.hasJob
		}
	}
	if by != reactor.ByFailure {
		l.counts.ended[by].Add(uint64(ops))
		l.learn(chain, expected)
	}
	l.vacate(ops, cost)
	pause.Here()
	for e := chain; e != nil && jobs; e = e.Next {
		if s, ok := e.Owner.(*submission); ok {
			s.endJob()
		}
	}
	if ops > resolveInline {
		go l.resolveAll(chain, by)
	} else {
		l.resolveAll(chain, by)
	}
}

// weight is the op's part, among those that were seen to end together, of the time they took.
func (s *submission) weight() int64 { return max(s.estimate.mean.Load(), int64(time.Microsecond)) }

// learn teaches the first op's estimate how long it took.
func (l *lane) learn(chain *reactor.Entry, totalWeight int64) {
	now := reactor.Now()
	began := max(chain.Since, l.lastEnd.Swap(now))
	if s, ok := chain.Owner.(*submission); ok && s.err == nil && s.state.Load() != withdrawn {
		// Ops that fill the device take turns on it, whatever their lanes.
		if s.hasJob && s.draft.job.Share > admit.Whole/2 {
			began = min(max(began, l.dev.backlog.lastWideEnd.Swap(now)), now)
		}
		s.estimate.observe(int64(float64(now-began) * min(float64(s.weight())/float64(totalWeight), 1)))
	}
}

func (l *lane) resolveAll(chain *reactor.Entry, by reactor.Ending) {
	var err error
	if by == reactor.ByFailure {
		err = l.dev.domain.Failure()
	}
	for chain != nil {
		owner := chain.Owner
		chain = chain.Next // before the submission can be recycled
		switch owner := owner.(type) {
		case *submission:
			owner.resolve(err, by == reactor.BySpin)
		case chan error:
			owner <- err
		}
	}
}

// resolve passes an ended submission to its waiter or, if that has gone, releases it.
func (s *submission) resolve(err error, onWaiter bool) {
	// The submitter of a withdrawn op is about to take the waiter itself.
	if s.state.Load() != withdrawn {
		if w := s.takeWaiter(); w != nil {
			s.err = err
			w.finish(s, onWaiter)
			return
		}
	}
	if s.err == nil && err == nil && s.state.Load() != withdrawn {
		s.lane.counts.wasted.Add(1)
	}
	s.release(s.unawaited())
	s.dev.domain.Active.Leave()
	s.drop()
}

// deliver copies out the results of ended work, for the waiter, and releases the rest.
// The caller then resolves, and leaves the gate.
func deliver[T any](ctx context.Context, s *submission, op plan.Op[T]) (value T, err error) {
	if s.err == nil && s.delivers {
		if s.err = s.draft.collect(ctx); s.err == nil {
			value = op.Result(s.draft.values)
		}
	}
	outcome := Completed
	if s.err != nil {
		outcome, err = Failed, s.op.Failed(s.err)
		if ctx.Err() != nil { // an output may have given up waiting for the driver
			outcome = outcomeOf(s.err)
		}
	}
	s.lane.counts.add(outcome)
	s.release(outcome)
	return value, err
}

// collect gets the values of the kept outputs. An op that fails copies nothing out.
func (d *draft) collect(ctx context.Context) error {
	for i, out := range d.outputs {
		value, err := out.Value(ctx)
		if err != nil {
			return err
		}
		if d.plan.Kept(i) {
			d.values = append(d.values, value)
		}
	}
	return d.copies.Deliver()
}

// release gives up all that the submission holds, and tells the observer.
func (s *submission) release(outcome Outcome) {
	if s.needsDraft {
		s.draft.release(outcome == Completed)
	}
	for _, res := range s.held {
		res.Release()
	}
	if s.needsDraft {
		s.draft.leavePeers()
	}
	if s.dev.observer != nil {
		s.dev.observer.report(s.event(outcome))
	}
}

func (d *draft) release(delivered bool) {
	for i, out := range d.outputs {
		out.Release(delivered && d.plan.Kept(i))
	}
	d.copies.Release()
	if d.sharesHosts {
		resource.UnshareHosts(d.plan.Hosts)
	}
	d.outputs, d.values, d.sharesHosts = emptied(d.outputs), emptied(d.values), false
}
