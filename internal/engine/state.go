package engine

import (
	"context"
	"fmt"
	"sync"

	"github.com/gpuasync/gpuasync/internal/staging"
)

// opState is what a submission holds beyond references. Plain launches have none.
type opState struct {
	outputs []output // the plan's, then any made while enqueuing
	values  []any
	lease   staging.Lease
	leased  bool
	shared  bool // holds the plan's host buffers against Access

	// streaming is closed once an op larger than staging is all enqueued.
	streaming chan struct{}
	// hostMu is held while such an op touches the caller's slices.
	hostMu    sync.Mutex
	forgotten bool     // hostMu; the submitter has given up
	copies    [][]byte // hostMu; by transfer, the uploads that it left behind
	copiedOut int      // the staging offset up to which downloads are done
}

// prepare takes what the op needs from outside its lane, in an order that cannot
// deadlock: nothing taken later is ever held while waiting for something earlier.
func (r *record) prepare(ctx context.Context) error {
	p, d, mayWait := r.plan, r.dev, r.mode != trying
	if p.stateful && r.state == nil {
		r.state = new(opState)
	}
	if p.buffers > 0 {
		if err := d.awaitStreaming(ctx, p, mayWait); err != nil {
			return err
		}
	}
	if !p.stateful {
		return nil
	}

	state := r.state
	if len(p.kept) > 0 {
		for _, s := range p.steps {
			if s.start == nil {
				continue
			}
			out, err := s.start(ctx, d, mayWait)
			if err != nil {
				return p.inStep(s, err)
			}
			state.outputs = append(state.outputs, out)
		}
	}
	if len(p.hosts) > 0 {
		if err := d.shareHosts(ctx, p.hosts, mayWait); err != nil {
			return err
		}
		state.shared = true
	}
	if p.stagedBytes > 0 {
		return r.stage(ctx, mayWait)
	}
	return nil
}

// inStep names the step, if the op's name does not.
func (p *Plan) inStep(s *step, err error) error {
	if len(p.steps) == 1 {
		return err
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// deliver returns the values of the plan's outputs, valid until release. An op
// that fails copies nothing more out.
func (s *opState) deliver(p *Plan) ([]any, error) {
	if p.window > 0 {
		s.hostMu.Lock()
		defer s.hostMu.Unlock()
		if s.forgotten {
			return nil, context.Canceled // the downloads have gaps
		}
	}
	for _, out := range s.outputs {
		value, err := out.value()
		if err != nil {
			return nil, err
		}
		s.values = append(s.values, value)
	}
	s.copyOut(p, p.stagedBytes)
	return s.values, nil
}

func (s *opState) release(d *Device, p *Plan, delivered bool) {
	for i, out := range s.outputs {
		out.release(delivered && i < len(p.kept) && p.kept[i])
	}
	if s.leased {
		d.staging.Release(&s.lease)
	}
	if s.shared {
		unshareHosts(p.hosts)
	}
	clear(s.outputs)
	clear(s.values)
	s.outputs, s.values, s.leased, s.shared = s.outputs[:0], s.values[:0], false, false
	if p.window > 0 {
		s.hostMu.Lock()
		defer s.hostMu.Unlock()
		s.forgotten, s.copies = true, nil
	}
	s.copiedOut = 0
}
