package flow

import (
	"context"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/custody"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// An outcome is the future of a run, and that future's source.
type outcome struct {
	cell   promise.Cell[Outputs]
	keeper custody.Keeper
	// These are unset if the run was refused, and so has resolved from the start.
	callerDone <-chan struct{}
	stop       context.CancelFunc
}

func newOutcome() *outcome {
	o := new(outcome)
	o.cell.SetSource(o)
	return o
}

func (o *outcome) future() *future.Future[Outputs] { return (*future.Future[Outputs])(&o.cell) }

// succeed reports whether the outputs came before any Cancel.
func (o *outcome) succeed(outputs Outputs) bool {
	for _, value := range outputs {
		if _, isTensor := asHandle(value); isTensor {
			o.keeper.Own(outputs.Free)
			break
		}
	}
	return o.cell.Resolve(outputs, nil)
}

// Cancel resolves the future first, so that its error is cause and not that of a stopped step.
func (o *outcome) Cancel(cause error) {
	o.cell.Fail(cause)
	o.stop()
}

// Settle makes an Await that shares Start's context as safe as Run.
func (o *outcome) Settle() {
	select {
	case <-o.callerDone:
		<-o.cell.Done()
	default:
	}
}

func (*outcome) Spin(context.Context) {}

func (o *outcome) Keeper() *custody.Keeper { return &o.keeper }
