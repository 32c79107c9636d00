package ops

import (
	"context"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/compound"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Import wraps n elements of device memory that other code allocated on dev's GPU
// and has finished writing. The pointer is aligned as for [Cast]. Ops on the buffer are ordered with
// those on any of dev's imports that it overlaps, and on a buffer of dev's whose [Lease] it came from.
//
// release, if not nil, is called once with the device current, when every handle
// is freed and the work has ended, or at Close. If Import fails it is not called.
// At most four of a device's release functions run at once. One that calls the device's Close,
// Shutdown or WaitIdle, which would wait for it, gets [devctx.ErrInvalid].
func Import[T any](dev *devctx.Device, pointer uintptr, n int, release func()) (*Buffer[T], error) {
	b, err := storeOf(dev).Import(pointer, n, resource.ElementOf[T](), release)
	return (*Buffer[T])(b), wrap("import", err)
}

// A Lease keeps a buffer's memory alive for other code, past Free and even past
// the device's Close, until Release.
type Lease resource.Lease

// Export waits for the ops submitted on the buffer and leases its memory. Later
// ops are not ordered with what the borrower does; for that, use [Raw].
func (b *Buffer[T]) Export(ctx context.Context) (*Lease, error) {
	lease, err := compound.Export(ctx, b.core())
	return (*Lease)(lease), err
}

// Pointer is the device address, or 0 after Release.
func (l *Lease) Pointer() uintptr { return (*resource.Lease)(l).Span().Addr() }

// Size is the length in bytes, or 0 after Release.
func (l *Lease) Size() int { return (*resource.Lease)(l).Span().Len }

// Release ends the lease, once the borrower's work has ended. It may be called again.
func (l *Lease) Release() { (*resource.Lease)(l).Release() }
