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
func (i *issuer) issueSteps(s *submission) halt {
	d := s.draft
	for s.err == nil {
		commands := slices.IndexFunc(d.plan.Steps[d.step:], func(step plan.Step) bool { return !isCommand(step) })
		if commands < 0 {
			break
		}
		if commands > 0 {
			i.add(s, d.step+commands, 0)
			if !i.flush() {
				return wouldBlock
			}
			continue
		}
		var err error
		switch step := &d.plan.Steps[d.step]; {
		case step.Custom != nil && step.Custom.UserCode && s.sessionOnSubmitter:
			if i.blocking == driver.MayBlock && s.recall() {
				return submitterRecalled
			}
			err = i.runUserCode(s, step)
		case i.mustStall():
			return wouldBlock
		case step.Custom != nil:
			err = i.enqueueCustom(s, step)
		case i.blocking == driver.NonBlocking && d.copies.InnerSignals() > 0:
			return wouldBlock // a copy through a ring waits for the device
		default:
			err = d.copies.Enqueue(int(step.Transfer), (*line)(s), i.blocking == driver.NonBlocking)
		}
		if err != nil {
			s.setError(d.plan.InStep(d.step, i.dev.domain.Checked(err)))
		}
		d.step++
	}
	return batchIssued
}

// runUserCode enqueues a step that may take any time, and may make any driver call.
func (i *issuer) runUserCode(s *submission, step *plan.Step) error {
	i.progress.stall()
	i.allowStalls()
	// A library loads its kernels on first use, which stalls every thread.
	if traffic := i.dev.domain.Traffic; s.steps.Unknown() {
		traffic.BeginStall()
		defer traffic.EndStall()
	}
	return i.enqueueCustom(s, step)
}

func (i *issuer) enqueueCustom(s *submission, step *plan.Step) error {
	d, c := s.draft, &s.draft.cursor
	c.Store, c.Queue, c.Stream, c.Cache, c.At = i.dev.store, i.stream, i.stream, i.sessionCache(), d.place.At
	defer func() { d.outputs, c.Adopted = append(d.outputs, c.Adopted...), nil }()
	if failed := c.Failed; failed != nil && step.Custom.UserCode {
		c.Failed = d.plan.Reporter(d.step, failed)
		defer func() { c.Failed = failed }()
	}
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
	// A signal ends the skipping that a guard or a session began.
	if fate := s.fate; s.draft.inspectedOnStream {
		return l.stream.(driver.HostRunner).RunHost(func() bool { return fate.Load() == nil })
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
