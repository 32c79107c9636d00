package domain

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// Aside makes provider calls for an op that is inside the gate, without keeping its caller
// past ctx. If the calls may block, they go to a goroutine, and undo follows them if they
// succeed too late. slow says that they can take long even while nothing else stalls the
// driver. Without mayWait, a stall is ErrBusy.
func (d *Domain) Aside(ctx context.Context, mayWait, slow bool, calls func() error, undo func()) error {
	stalled := d.Traffic.Stalled()
	switch {
	case stalled && !mayWait:
		return driver.ErrBusy
	case !mayWait || (!stalled && (!slow || ctx.Done() == nil)):
		return calls()
	}
	var outcome promise.Cell[struct{}]
	d.Active.Enter()
	go func() {
		defer d.Active.Leave()
		// A goroutine that waits here holds no thread, as one in the driver does.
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
