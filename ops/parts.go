package ops

import (
	"github.com/gpuasync/gpuasync/internal/compound"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Split returns handles to consecutive parts of the buffer, each with its own Free. The
// lengths must add up to the buffer's.
//
// Ops on parts that share no element are not ordered with each other. An op through any other
// handle to the allocation is ordered with them all. A part can be split again, and its
// slices, ranges and views are ordered as it is.
//
// If no op has used the buffer since [Alloc], one named "zero" is submitted to clear it: by Split
// or, if the device is busy, ahead of the first op on a part. Ops on a [Global] are always ordered.
func (b *Buffer[T]) Split(lengths ...int) ([]*Buffer[T], error) {
	cores, err := compound.Split(b.core(), lengths)
	if err != nil {
		return nil, wrap("split", err)
	}
	parts := make([]*Buffer[T], len(cores))
	for i, core := range cores {
		parts[i] = (*Buffer[T])(core)
	}
	return parts, nil
}

// Range borrows the elements from lo up to hi. The result is ordered as b is, and valid until
// b is freed; its own Free does nothing. With bad bounds it is empty, and whatever uses it
// fails with an error that gives them.
func (b *Buffer[T]) Range(lo, hi int) *Buffer[T] { return (*Buffer[T])(b.core().Range(lo, hi)) }

// Range is like [Buffer.Range].
func (v *View[T]) Range(lo, hi int) *View[T] { return (*View[T])(v.buffer().Range(lo, hi)) }

// Range is like [Buffer.Range].
func (h *HostBuffer[T]) Range(lo, hi int) *HostBuffer[T] {
	return (*HostBuffer[T])(h.buffer().Range(lo, hi))
}

// Cast returns a handle to b's bytes as elements of U, ordered as b is and with its own Free.
// The bytes must make a whole number of U, and be aligned as a kernel expects: a U whose size is a
// power of two, such as [4]float32 for float4, is aligned to its size, up to 16 bytes.
func Cast[U, T any](b *Buffer[T]) (*Buffer[U], error) {
	cast, err := b.core().Cast(resource.ElementOf[U]())
	return (*Buffer[U])(cast), wrap("cast", err)
}
