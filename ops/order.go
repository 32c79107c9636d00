package ops

import (
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// After returns the op ordered after the futures, whatever memory it uses. So is any op that it
// is part of.
//
// For the future of an op on the same Device, the device waits and the host does not. For any
// other, such as another Device's or one from package future, Run and Submit wait until it
// resolves, and TrySubmit fails with [devctx.ErrBusy] if it has not.
//
// If a future has failed or been cancelled by then, the op fails with [ErrNotStarted] and that
// future's error, and counts as failed. So it does if the earlier op fails later on its lane. If
// that op is cancelled later it still runs whole, and so does this one.
//
// If the earlier op is only launches with no memory and no signal, the op may also wait for
// what has been put behind that one on its lane.
func (o Op[T]) After(futures ...future.Untyped) Op[T] {
	cells := make([]promise.Untyped, len(futures))
	for i, f := range futures {
		if f != nil && !resource.IsNilPointer(f) {
			cells[i] = promise.CellOf(f)
		}
	}
	return Op[T](plan.After(plan.Op[T](o), cells))
}

// Using returns the op ordered by memory, which it also keeps alive, as if that were a kernel's
// argument. It is for what a kernel reaches through a pointer table or a TMA descriptor.
func (o Op[T]) Using(memory ...Memory) Op[T] {
	declared := make([]resource.Access, len(memory))
	for i, m := range memory {
		declared[i] = accessOf(m)
	}
	return Op[T](plan.Using(plan.Op[T](o), declared))
}
