package engine

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/spoil"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// This file keeps an op from running on memory that a failed op was to write. Package spoil has the rule.
//
// An op is inspected just before it is issued, when the issuers of all the ops that it comes after
// have finished with them. On CUDA those ops can no longer fail by then, short of losing the device.
// Ops that go to the provider in one call are the exception, and are inspected again if one of them fails.
// But on the cpu device a session runs, and so fails, in stream order. So while such a session is in
// flight, or an error is unseen, ops are inspected by a guard that runs in stream order too.

// A fate is where an op's error is put as soon as it is known, which can be before the op resolves.
type fate struct{ atomic.Pointer[error] }

// failure is the op's error, or nil. A nil fate has none.
func (f *fate) failure() error {
	if f == nil || f.Load() == nil {
		return nil
	}
	return *f.Load()
}

// An unstarted is the error of an op that had its place on a lane, but was skipped.
type unstarted struct{ error }

func (e unstarted) Unwrap() error { return e.error }

// An inspection has what it takes to judge an op. It is apart from the submission, which a
// guard can outlive if the device fails.
type inspection struct {
	dev   *Device
	op    *plan.Node
	after []promise.Untyped
	at    spoil.Moment
	fate  *fate
}

// A timing says whether a failure is known in time to keep the whole op from running.
type timing bool

const notIssued, wasIssued timing = false, true

func (s *submission) inspection() inspection {
	return inspection{dev: s.dev, op: s.op, after: s.draft.plan.After, at: s.draft.moment, fate: s.fate}
}

// inspect fails an op that must not run. It is quick unless there is some cause for doubt.
func (s *submission) inspect(when timing) {
	p := &s.draft.plan
	doubt := len(p.After) > 0
	for _, u := range p.Uses {
		doubt = doubt || u.Res.Spoiled.Any()
	}
	if doubt && s.err == nil && !s.draft.inspectedOnStream {
		s.err = s.inspection().check(when)
	}
}

// check fails the op if it comes after one that has failed, or would read spoiled memory.
// Otherwise it clears the memory that the op overwrites.
func (n inspection) check(when timing) error {
	for _, f := range n.after {
		if op, ok := f.Source().(placedOp); ok && op.failure() != nil {
			return n.fail(afterFailure(op.failure()), when)
		}
	}
	for t := range n.op.Touches() {
		if marks := &t.Res.Spoiled; t.Overwrites {
			marks.Clear(t.Lo, t.Hi, n.at)
		} else if cause := marks.Find(t.Lo, t.Hi, n.at); cause != nil {
			return n.fail(earlierFailure{cause}, when)
		}
	}
	return nil
}

// fail spoils what the op was to write, and tells the ops that come after it. It returns the op's error.
func (n inspection) fail(err error, when timing) error {
	err = n.dev.spoilWrites(n.op, err, 0)
	if when == notIssued {
		err = unstarted{err}
	}
	if n.fate != nil {
		n.fate.CompareAndSwap(nil, &err)
	}
	return err
}

// spoilRefused is for an op that never reached a lane.
func (d *Device) spoilRefused(op *plan.Node, how mode, err error) error {
	if how == running { // the caller is about to see the error
		return err
	}
	err = d.spoilWrites(op, err, spoil.Next())
	for host := range op.Downloads() {
		staging.Spoil(host, err)
	}
	return err
}

// spoilWrites returns err with a cause in it, whose receipt clears the memory.
func (d *Device) spoilWrites(op *plan.Node, err error, since spoil.Moment) error {
	cause, ok := errors.AsType[*spoil.Cause](err)
	if !ok || cause.Received() {
		cause = spoil.NewCause(op.Name(), err, d.unsettled)
		err = cause
	}
	for t := range op.Touches() {
		if t.Write && t.RetainAllocation() {
			t.Res.Spoiled.Spoil(t.Lo, t.Hi, cause, since)
			t.Res.Release()
		}
	}
	return err
}

// guard has the op inspected in stream order, on a device that runs on the host.
func (s *submission) guard() {
	if s.fate == nil {
		s.fate = new(fate)
	}
	n := s.inspection()
	n.after = slices.Clone(n.after)
	s.draft.onlyCommands, s.draft.inspectedOnStream = false, true
	s.draft.plan.Prepend(&plan.Custom{Enqueue: func(c *plan.Cursor, _ plan.Output) error {
		c.Failed = func(err error) { _ = n.fail(err, wasIssued) } // the op finds the error in its fate
		return c.Stream.(driver.HostRunner).RunHost(func() bool { return n.check(notIssued) == nil })
	}})
}
