package ops

import (
	"context"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A HostBuffer is a handle to pinned host memory, which a device copies at full
// speed with no staging. Use it with [Copy], or pass it to a kernel. It is ordered
// and kept alive like a [Buffer].
type HostBuffer[T any] resource.Buffer

// AllocHost allocates n zeroed elements of pinned memory. Pinning is slow, so the
// device keeps freed memory for a few seconds, up to twice the recent peak of use in all.
func AllocHost[T any](dev *devctx.Device, n int) (*HostBuffer[T], error) {
	b, err := storeOf(dev).AllocHost(n, resource.ElementOf[T]())
	return (*HostBuffer[T])(b), wrap("alloc host", err)
}

// ImportHost pins memory that the caller has mapped, as a host buffer. elements starts at a
// page boundary and overlaps no other import, on any device. Until release, leave it mapped and
// touch it only inside [HostBuffer.Access]. A slice from make is seldom aligned; use [AllocHost].
//
// release, if not nil, is called once the memory is unpinned: when every handle is freed and
// the work has ended, or at Close. If ImportHost fails it is not called. Unpinning can stall
// every stream on the GPU until running kernels end.
//
// A driver may refuse a mapping, often a file's. The error then wraps [errors.ErrUnsupported].
func ImportHost[T any](dev *devctx.Device, elements []T, release func()) (*HostBuffer[T], error) {
	b, err := storeOf(dev).ImportHost(resource.BytesOf(elements), resource.ElementOf[T](), false, release)
	return (*HostBuffer[T])(b), wrap("import host", err)
}

// ImportHostView is [ImportHost] for memory that ops only read, such as a read-only mapping of
// a file. The host may go on reading it. A kernel that writes it all the same faults.
func ImportHostView[T any](dev *devctx.Device, elements []T, release func()) (*View[T], error) {
	b, err := storeOf(dev).ImportHost(resource.BytesOf(elements), resource.ElementOf[T](), true, release)
	return (*View[T])(b), wrap("import host", err)
}

func (h *HostBuffer[T]) buffer() *Buffer[T]      { return (*Buffer[T])(h) }
func (h *HostBuffer[T]) access() resource.Access { return h.buffer().access() }
func (h *HostBuffer[T]) reads(T)                 {}
func (h *HostBuffer[T]) writes(T)                {}

// Access waits until the ops submitted on the allocation have ended, cancelled
// ones too, and calls fn with the elements. fn must not keep the slice. Until it
// returns, submitting an op on the allocation waits, or from fn itself fails.
func (h *HostBuffer[T]) Access(ctx context.Context, fn func(elements []T) error) error {
	return wrap("access host buffer", resource.AccessHost(ctx, h.buffer().core(), fn))
}

// Peek copies the elements to dst, which has their length, without waiting for any op. It is for
// results that a kernel which is still running has announced through a [Signal]. Peek at a
// [HostBuffer.Range] of just those: an element that is being written may be copied half changed.
func (h *HostBuffer[T]) Peek(dst []T) error {
	return wrap("peek", resource.PeekHost(h.buffer().core(), dst))
}

// Len is the number of elements.
func (h *HostBuffer[T]) Len() int { return h.buffer().Len() }

// ID is like [Buffer.ID].
func (h *HostBuffer[T]) ID() uint64 { return h.buffer().ID() }

// Device is like [Buffer.Device].
func (h *HostBuffer[T]) Device() *devctx.Device { return h.buffer().Device() }

// Free is like [Buffer.Free].
func (h *HostBuffer[T]) Free() { h.buffer().Free() }

// Retain is like [Buffer.Retain].
func (h *HostBuffer[T]) Retain() (*HostBuffer[T], error) { return h.Slice(0, h.Len()) }

// Slice is like [Buffer.Slice].
func (h *HostBuffer[T]) Slice(lo, hi int) (*HostBuffer[T], error) {
	part, err := h.buffer().Slice(lo, hi)
	return (*HostBuffer[T])(part), err
}
