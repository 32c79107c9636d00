package engine

import (
	"context"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// Most ops are enqueued in microseconds, so a leader may wait for another lane's
// without watching its ctx. This file is about the exceptions: an op larger than
// staging, which waits for the device as it goes, and a session's function.

// stall counts the op in or out of those that may take any time to enqueue.
func (r *record) stall(delta int32) {
	r.dev.stalling.Add(delta)
	for _, u := range r.plan.uses {
		if u.write || u.res.kind != module {
			u.res.stalling.Add(delta)
		}
	}
}

// mayMeetStall reports whether the batch that r leads may have to wait for a
// stalling op. A lone op, whose latency matters most, gets the exact answer.
func (r *record) mayMeetStall() bool {
	return r.dev.stalling.Load() > 0 && (len(r.lane.batch) > 1 ||
		slices.ContainsFunc(r.plan.uses, func(u use) bool { return u.res.stalling.Load() > 0 }))
}

// awaitStreaming waits, while ctx can still end the wait, for ops larger than
// staging that this one would otherwise have to wait for as a leader.
func (d *Device) awaitStreaming(ctx context.Context, p *Plan, mayWait bool) error {
	for _, u := range p.uses {
		streaming := u.res.streaming.Load()
		if streaming == nil {
			continue
		}
		if !mayWait {
			return driver.ErrBusy
		}
		err := d.block(ctx, func(ctx context.Context) error {
			select {
			case <-*streaming:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *record) beginStreaming() {
	streaming := make(chan struct{})
	r.state.streaming = streaming
	r.stall(+1)
	for _, u := range r.plan.uses {
		if u.res.mem != nil {
			u.res.streaming.Store(&streaming)
		}
	}
}

func (r *record) endStreaming() {
	if r.plan.window == 0 || r.state.streaming == nil {
		return
	}
	for _, u := range r.plan.uses {
		if current := u.res.streaming.Load(); current != nil && *current == r.state.streaming {
			u.res.streaming.CompareAndSwap(current, nil)
		}
	}
	r.stall(-1)
	close(r.state.streaming)
	r.state.streaming = nil
}
