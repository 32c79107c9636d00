package engine

import (
	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/spoil"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// A draft is the bulky part of a submission. A Submit of brief launches gives its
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

	job admit.Job[*submission] // the gate's mu
	// fixed is the lane that the op must take, or nil.
	fixed *lane
	turn  admit.Turn

	wake    chan message
	slot    reactor.Slot // of a Run
	failure error        // for a Run that gets the message failed

	moment spoil.Moment // of the submission
	place  order.Placement
	issuing
}

// release gives up what the draft holds. delivered says that the op's results have a new owner.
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

func (s *submission) dropDraft() {
	if d := s.draft; d != nil {
		s.draft = nil
		d.plan.Reset()
		d.issuing = issuing{zeroing: emptied(d.zeroing)}
		d.turn, d.failure = 0, nil
		s.dev.drafts.Put(d)
	}
}
