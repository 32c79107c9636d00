package engine

import (
	"context"
	"errors"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// A draft is the bulky part of a submission. A Submit of plain launches gives its
// draft back once it is issued, which keeps a pending future small.
type draft struct {
	plan    plan.Plan
	copies  staging.Copies
	outputs []plan.Output
	values  []any
	// sharesHosts says that the plan's host buffers are held against Access.
	sharesHosts bool
	// peersEntered is how many of the plan's peers count the op as an activity.
	peersEntered int
	// brief says that the op is marked short, or that its kind has been seen to be.
	brief    bool
	expected admit.Duration

	wake    chan message
	slot    reactor.Slot // of a Run
	turn    admit.Turn
	failure error // for a Run that gets the message failed

	job     admit.Job[*submission] // the backlog's mu, once it is there
	heldFor *lane                  // the backlog's mu
	// viaBacklog says that others may put the op on its lane, and counted that the backlog has it in flight.
	viaBacklog, counted, long bool

	place order.Placement
	issuing
}

func (s *submission) dropDraft() {
	if d := s.draft; d != nil {
		s.draft = nil
		d.plan.Reset()
		d.issuing = issuing{zeroing: emptied(d.zeroing)}
		d.turn, d.failure, d.heldFor, d.viaBacklog = 0, nil, nil, false
		s.dev.drafts.Put(d)
	}
}

// prepare checks the whole op and takes all it needs except room on a lane. If it
// fails, nothing has changed.
func (t Target) prepare(ctx context.Context, op *plan.Node, how mode) (*submission, error) {
	d := t.Device
	if d == nil || d.domain == nil {
		return nil, domain.ErrNoDevice
	}
	if err := d.domain.Begin(); err != nil {
		d.totals.refused[Failed].Add(1)
		if d.observer != nil {
			now := reactor.Now()
			d.observer.report(rawEvent{op: op.Name(), err: err, lane: -1, outcome: Failed, submitted: now, ended: now})
		}
		return nil, err
	}
	s := d.submissions.Get().(*submission)
	s.dev, s.op, s.mode, s.draft = d, op, how, d.drafts.Get().(*draft)
	if d.observer != nil {
		s.name, s.submittedAt = op.Name(), reactor.Now()
	}
	err := t.lay(ctx, s)
	if err == nil && len(s.draft.plan.After) > 0 {
		err = s.follow(ctx)
	}
	if err == nil {
		err = s.acquire(ctx, t)
	}
	if err != nil {
		s.err = err
		d.totals.refused[outcomeOf(err)].Add(1)
		s.release(outcomeOf(err))
		d.domain.Active.Leave()
		s.recycle()
		return nil, err
	}
	s.estimate = d.estimates.of(s.draft.plan.Kind)
	s.entry.Owner, s.entry.Estimate = s, &s.estimate.pace
	s.draft.expected = s.estimate.expected()
	s.draft.brief = s.draft.plan.Short || s.draft.expected.Brief()
	s.holders.Store(2)
	return s, nil
}

func outcomeOf(err error) Outcome {
	if _, ok := errors.AsType[earlierFailure](err); ok {
		return Failed
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return Cancelled
	}
	return Failed
}

// lay lays the op out, unless it or its target must be refused.
func (t Target) lay(ctx context.Context, s *submission) error {
	if err := t.Device.domain.MayWait(ctx); err != nil {
		return err
	}
	if t.Stream != nil {
		if err := t.Stream.check(); err != nil {
			return err
		}
		if l := t.Stream.lane; l.adoption != nil {
			if err := l.checkAdopted(ctx, s); err != nil {
				return err
			}
		}
	}
	if err := s.draft.plan.Lay(s.op, t.Device.store); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return promise.ContextError(ctx)
	}
	return nil
}

// acquire takes things in an order that cannot deadlock: nothing taken later is ever
// held while waiting for something earlier.
func (s *submission) acquire(ctx context.Context, t Target) (err error) {
	d, p, mayWait := s.draft, &s.draft.plan, s.mode != trying
	if err := p.Retain(); err != nil {
		return err
	}
	for _, u := range p.Uses {
		s.held = append(s.held, u.Res)
	}
	if p.Parts {
		t.zeroForParts(ctx, p, mayWait)
	}
	s.commands, s.delivers = p.Cost, p.Delivers
	s.needsDraft = p.Delivers || len(p.Transfers) > 0 || len(p.Hosts) > 0
	s.recalls = p.UserCode && !s.dev.runsOnHost()
	d.plain = p.Customs == 0
	if d.copies.Lay(s.dev.staging, p.Transfers); !s.needsDraft {
		return nil
	}

	if err := s.enterPeers(ctx); err != nil {
		return err
	}
	if d.outputs, err = p.Start(ctx, s.dev.store, mayWait, d.outputs); err != nil {
		return err
	}
	if err := resource.ShareHosts(ctx, p.Hosts, mayWait); err != nil {
		return err
	}
	d.sharesHosts = true
	return s.stage(ctx, mayWait)
}

// zeroForParts has the fresh buffers that an op uses parts of zeroed by ops of their own. To do that
// itself the op must count as a write of the whole, and those on other parts would wait for it.
func (t Target) zeroForParts(ctx context.Context, p *plan.Plan, mayWait bool) {
	for _, u := range p.Uses {
		if u.Part == nil || u.Part.Lo == u.Part.Hi || !u.Res.Unzeroed.Load() || u.Res.Store() != t.Device.store {
			continue
		}
		zeroing := plan.Zeroing(resource.Use{Res: u.Res, Write: true})
		if p.Urgent {
			zeroing = plan.Urgent(zeroing)
		}
		if Submit(ctx, t, zeroing, !mayWait); u.Res.Unzeroed.Load() {
			return // the op does it after all
		}
	}
}

// runsOnHost reports whether sessions' functions run in stream order, rather than while being issued.
func (d *Device) runsOnHost() bool {
	_, ok := d.own[0].stream.(driver.HostRunner)
	return ok
}

// stage takes the op's staging, and turns into commands the transfers that can be.
func (s *submission) stage(ctx context.Context, mayWait bool) error {
	d, p := s.draft, &s.draft.plan
	if len(p.Transfers) == 0 {
		return nil
	}
	if err := d.copies.Acquire(ctx, s.dev.staging, mayWait); err != nil {
		return err
	}
	for i := range p.Steps {
		if step := &p.Steps[i]; step.Transfer != plan.None {
			if command, ok := d.copies.Command(int(step.Transfer)); ok {
				p.Commands[i], step.Transfer = command, plan.None
			} else {
				d.plain = false
			}
		}
	}
	if d.copies.InnerSignals() > 0 {
		s.commands = max(s.commands, s.dev.cfg.QueueDepth+1)
	}
	return nil
}
