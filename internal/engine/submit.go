package engine

import (
	"context"
	"runtime"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/spoil"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// This file is a submission from its submitter's side, in order: prepare, gate, stage, join, wait, deliver.
//
// An op never waits for something while it holds what comes later in that order, so ops cannot deadlock.

// Run submits op and waits until it resolves. It needs no future.
func Run[T any](ctx context.Context, t Target, op plan.Op[T]) (value T, err error) {
	s, err := t.readyForLane(ctx, op.Node(), running)
	if err != nil {
		return value, spoil.Receive(err)
	}
	s.ticket = s.draft.slot.Register((*runner)(s))
	lane := s.dev.pick(s)
	leads := lane.join(ctx, s)
	switch s.issueOrWait(ctx, leads) {
	case finished:
		deliver(ctx, s, op, func(v T, e error) { value, err = v, e })
	case failed:
		err = s.draft.failure
	default:
		err = s.cancelled(ctx)
	}
	s.drop()
	runtime.KeepAlive(t.Stream) // a stream that is collected is closed
	return value, spoil.Receive(err)
}

// A runner is the waiter of a Run: it wakes the submitter to do the rest.
type runner submission

func (r *runner) stillWaits() bool         { return true }
func (r *runner) finish(*submission, bool) { r.draft.wake <- finished }

func (r *runner) fail(err error) {
	r.draft.failure = err
	r.draft.wake <- failed
}

// Submit returns once op is on its stream, or with a future that has already
// failed. A non-blocking call fails with ErrBusy rather than wait for room.
func Submit[T any](ctx context.Context, t Target, op plan.Op[T], blocking driver.Blocking) *promise.Cell[T] {
	f, how := new(future[T]), submitting
	if blocking == driver.NonBlocking {
		how = trying
	}
	s, err := t.readyForLane(ctx, op.Node(), how)
	if err != nil {
		f.cell.Fail(err)
		return &f.cell
	}
	f.attach(s, op)
	f.lane = s.dev.pick(s)
	leads := f.lane.join(ctx, s)
	switch s.issueOrWait(ctx, leads) {
	case accepted:
		if s.state.Load() == issued {
			f.seq, f.since = s.entry.Seq, s.entry.Since
			// A pending op keeps its draft only if ending the op, or the gate, needs the draft.
			if !s.needsDraft && s.passage != admit.WithJob {
				s.dropDraft()
			}
		}
	case gaveUp:
		if s.takeWaiter() != nil {
			f.fail(s.cancelled(ctx))
		}
	case tooBusy:
		s.fail(driver.ErrBusy)
	case leftBehind:
		f.seq, f.since = s.entry.Seq, reactor.Now()
		f.copies.Store(&s.draft.copies)
		// Never recycle this submission: its future may still read the copies, which would by then be another op's.
		s.holders.Add(1)
	}
	s.drop()
	runtime.KeepAlive(t.Stream)
	f.returnToCaller(ctx)
	return &f.cell
}

// readyForLane prepares, gates and stages op. If that fails, the op has had no effect, and the error is the submitter's.
func (t Target) readyForLane(ctx context.Context, op *plan.Node, how mode) (*submission, error) {
	s, err := t.Device.newSubmission(ctx, op, how)
	if err != nil {
		return nil, op.NotStarted(t.Device.OrFailed().spoilRefused(op, how, err))
	}
	err = s.prepare(ctx, t)
	if err == nil {
		err = s.passGate(ctx, t)
	}
	if err == nil {
		err = s.stage(ctx)
	}
	if err != nil {
		return nil, s.turnAway(err)
	}
	if o := s.dev.observer; o != nil {
		o.sampler.consider(s)
	}
	return s, nil
}

// prepare checks the whole op, keeps what the op uses alive, and waits for whatever is not the
// device's to give: futures, other devices, and host buffers that the user is accessing.
func (s *submission) prepare(ctx context.Context, t Target) error {
	d, p := s.draft, &s.draft.plan
	if err := t.checkCaller(ctx, s.blocking()); err != nil {
		return err
	}
	if err := p.Lay(s.op, s.dev.store); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return promise.ContextError(ctx)
	}
	for _, download := range staging.PendingDownloads(p.Transfers) {
		if err := s.awaitOnHost(ctx, download); err != nil {
			return err
		}
	}
	if cause := staging.CheckUploads(p.Transfers); cause != nil {
		return earlierFailure{cause}
	}
	if len(p.After) > 0 {
		if err := s.followFutures(ctx); err != nil {
			return err
		}
	}
	if err := p.Retain(); err != nil {
		return err
	}
	for _, u := range p.Uses {
		s.held = append(s.held, u.Res)
	}
	if p.Parts {
		t.zeroForParts(ctx, p, s.blocking())
	}
	s.commands, s.delivers = p.Cost, p.Delivers
	s.needsDraft = p.Delivers || len(p.Transfers) > 0 || len(p.Hosts) > 0
	s.sessionOnSubmitter = p.UserCode && !s.dev.runsOnHost
	if p.UserCode && s.dev.runsOnHost { // such a session can fail after later ops were issued: see spoil.go
		s.hostSession = true
		s.dev.unsettled.Add(1)
	}
	d.onlyCommands = p.Customs == 0
	d.copies.Lay(s.dev.staging, p.Transfers)
	if p.Across {
		if err := s.startAcross(ctx); err != nil {
			return err
		}
	}
	if len(p.Hosts) > 0 {
		if err := resource.ShareHosts(ctx, p.Hosts, s.blocking()); err != nil {
			return err
		}
		d.sharesHosts = true
	}
	return nil
}

// zeroForParts has the fresh buffers that an op uses parts of zeroed by ops of their own. To zero
// a buffer itself the op must count as a write of the whole, and ops on other parts would wait for it.
func (t Target) zeroForParts(ctx context.Context, p *plan.Plan, blocking driver.Blocking) {
	for _, u := range p.Uses {
		if u.Part == nil || u.Part.Lo == u.Part.Hi || !u.Res.Unzeroed.Load() || u.Res.Store() != t.Device.store {
			continue
		}
		zeroing := plan.Zeroing(resource.Use{Res: u.Res, Write: true})
		if p.Urgent {
			zeroing = plan.Urgent(zeroing)
		}
		Submit(ctx, t, zeroing, blocking)
		if u.Res.Unzeroed.Load() {
			return // the op does it after all
		}
	}
}

// stage takes what is scarce: the memory of the op's results, and its staging. It turns into
// commands the transfers that can be.
func (s *submission) stage(ctx context.Context) (err error) {
	if !s.needsDraft { // so the op has no copies and no results
		return nil
	}
	d, p := s.draft, &s.draft.plan
	if !p.Across {
		if d.outputs, err = p.Start(ctx, s.dev.store, s.blocking(), d.outputs); err != nil {
			return err
		}
	}
	if err := d.copies.Acquire(ctx, s.dev.staging, s.blocking()); err != nil {
		return err
	}
	for i := range p.Steps {
		step := &p.Steps[i]
		if step.Transfer == plan.None {
			continue
		}
		if command, ok := d.copies.Command(int(step.Transfer)); ok {
			p.Commands[i], step.Transfer = command, plan.None
		} else {
			d.onlyCommands = false
		}
	}
	if d.copies.InnerSignals() > 0 {
		s.commands = max(s.commands, s.dev.cfg.QueueDepth+1) // so that the op has its lane to itself
	}
	return nil
}

// deliver copies out the results of ended work, ends the submission, and gives resolve the op's result.
func deliver[T any](ctx context.Context, s *submission, op plan.Op[T], resolve func(T, error)) {
	var value T
	var err error
	if s.err == nil && s.delivers {
		s.err = s.draft.collect(ctx)
	}
	outcome := Completed
	switch {
	case s.err != nil:
		outcome, err = Failed, s.named(s.err)
		if ctx.Err() != nil { // an output may have given up waiting for the driver
			outcome = outcomeOf(s.err)
		}
	case s.delivers:
		value = op.Result(s.draft.values)
	}
	s.lane.counts.resolved[outcome].Add(1)
	s.end(outcome, func() { resolve(value, err) })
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
