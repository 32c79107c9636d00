package domain

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// Aside makes provider calls for an op that counts as an activity of the device, without keeping its caller
// past ctx. If the calls may block, they go to a goroutine, and undo follows them if they
// succeed too late. slow says that they can take long even while nothing else stalls the
// driver. If the call is NonBlocking, a stall is ErrBusy.
func (d *Domain) Aside(ctx context.Context, blocking driver.Blocking, slow bool, calls func() error, undo func()) error {
	stalled := d.Traffic.Stalled()
	switch {
	case stalled && blocking == driver.NonBlocking:
		return driver.ErrBusy
	case blocking == driver.NonBlocking || (slow && !stalled && ctx.Done() == nil):
		return calls()
	case !slow && !stalled:
		// A goroutine that waits for a turn holds no thread, as one that waits in the driver does.
		select {
		case d.quickCalls <- struct{}{}:
		case <-ctx.Done():
			return promise.ContextError(ctx)
		}
		defer func() { <-d.quickCalls }()
		if !d.Traffic.Stalled() {
			return calls()
		}
	}
	var outcome promise.Cell[struct{}]
	d.Active.Enter()
	go func() {
		defer d.Active.Leave()
		d.aside.Lock()
		defer d.aside.Unlock()
		if outcome.Resolved() {
			return
		}
		if err := calls(); !outcome.Resolve(struct{}{}, err) && err == nil {
			undo()
		}
	}()
	if _, err := outcome.Await(ctx); err != nil {
		outcome.Fail(err)
	}
	_, err := outcome.Result()
	return err
}
