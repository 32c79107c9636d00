package ops

import (
	"context"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// AllocWait is [Alloc] that waits while the device's other buffers leave no room, whether under
// [devctx.WithMemoryLimit] or because the device is full. Calls are served in FIFO order, except
// that a goroutine which still has a buffer from AllocWait takes the turn of its last call. Alloc
// and ops that allocate do not join that line, and may take memory first.
//
// A request that would not fit with all of dev's buffers freed fails at once, with
// [devctx.ErrOutOfMemory]: memory that other Devices and processes hold is not waited for. The
// wait ends with an error when ctx ends, or the device is closed or lost.
//
// When nothing can come free, one waiter fails with [devctx.ErrOutOfMemory] so that the others go
// on. That is once the device has been idle, with no memory freed, for 2 s; or for 0.1 s, if
// several goroutines hold buffers from AllocWait and all of them are waiting for more.
func AllocWait[T any](ctx context.Context, dev *devctx.Device, n int) (*Buffer[T], error) {
	b, err := storeOf(dev).AllocWait(ctx, n, resource.ElementOf[T]())
	return (*Buffer[T])(b), wrap("alloc", err)
}
