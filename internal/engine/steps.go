package engine

// This file issues the steps that are more than a command: custom ones, and large transfers.

import (
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

func isCommand(step plan.Step) bool { return step.Custom == nil && step.Transfer == plan.None }

// issueSteps issues an op up to and including its last step that is not a command.
func (l *lane) issueSteps(s *submission, prompt bool) halt {
	d := s.draft
	for s.err == nil {
		commands := slices.IndexFunc(d.plan.Steps[d.step:], func(step plan.Step) bool { return !isCommand(step) })
		if commands < 0 {
			break
		}
		if commands > 0 {
			if l.add(s, d.step+commands, 0); !l.flush(prompt) {
				return wouldBlock
			}
			continue
		}
		var err error
		switch step := &d.plan.Steps[d.step]; {
		case step.Custom != nil && step.Custom.UserCode && s.recalls:
			if !prompt && s.state.CompareAndSwap(started, recalled) {
				return submitterRecalled
			}
			err = l.runUserCode(s, step)
		case prompt && (l.mayBlock() || step.Custom == nil && d.copies.InnerSignals() > 0):
			return wouldBlock
		case step.Custom == nil:
			err = d.copies.Enqueue(int(step.Transfer), (*line)(s), prompt)
		default:
			err = l.enqueueCustom(s, step)
		}
		if err != nil {
			s.err = d.plan.InStep(d.step, l.dev.domain.Checked(err))
		}
		d.step++
	}
	return batchIssued
}

// runUserCode enqueues a step that may take any time, and may make any driver call.
func (l *lane) runUserCode(s *submission, step *plan.Step) error {
	l.progress.stall()
	l.unguard()
	// A library loads its kernels on first use, which stalls every thread.
	if traffic := l.dev.domain.Traffic; s.draft.expected.Mean == 0 {
		traffic.BeginStall()
		defer traffic.EndStall()
	}
	return l.enqueueCustom(s, step)
}

func (l *lane) enqueueCustom(s *submission, step *plan.Step) error {
	d, c := s.draft, &s.draft.cursor
	c.Store, c.Queue, c.Stream, c.Cache, c.At = l.dev.store, l.stream, l.stream, l.sessionCache(), d.place.At
	defer func() { d.outputs, c.Adopted = append(d.outputs, c.Adopted...), nil }()
	var out plan.Output
	if step.Output != plan.None {
		out = d.outputs[step.Output]
	}
	return step.Custom.Enqueue(c, out)
}

// A line is a submission as its transfers see it.
type line submission

func (s *line) Queue() driver.Queue { return s.lane.stream }

func (s *line) seq(inner int) uint64 {
	return s.entry.Seq - uint64(s.draft.copies.InnerSignals()-inner)
}

func (s *line) Signal(inner int) error {
	l := s.lane
	if err := l.dev.domain.Checked(l.stream.Signal(s.seq(inner))); err != nil {
		l.signalByHand(s.seq(inner))
		return err
	}
	// A signal ends the skipping that a failed session on the host began.
	if host, ok := l.stream.(driver.HostRunner); ok {
		for _, out := range s.draft.outputs {
			if session, ok := out.(interface{ Failed() bool }); ok {
				if err := host.RunHost(func() bool { return !session.Failed() }); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (s *line) Await(inner int) error {
	l, seq := s.lane, s.seq(inner)
	if l.watch.Reached() >= seq {
		return nil
	}
	ended := make(chan error, 1)
	entry := &reactor.Entry{Seq: seq, Since: reactor.Now(), Owner: ended}
	l.watch.Push(entry, entry)
	l.arm()
	return <-ended
}
