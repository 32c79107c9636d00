package ops

import (
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A Buffer is a handle to elements in device memory, safe for concurrent use.
//
// T is a number of fixed size, a bool, [Float16], [BFloat16], or an array or struct
// of those. Types that hold an int, a uint or a Go pointer are refused.
//
// The memory lives until every handle to it is freed and the work that uses it has
// ended. A handle dropped without Free is freed by the garbage collector, which an
// allocation that finds no room runs. That is slow, so call Free.
type Buffer[T any] resource.Buffer

// Alloc allocates n zeroed elements from the device's pool.
func Alloc[T any](dev *devctx.Device, n int) (*Buffer[T], error) {
	b, err := storeOf(dev).Alloc(n, resource.ElementOf[T](), true)
	return (*Buffer[T])(b), wrap("alloc", err)
}

// AllocUnzeroed is Alloc for a buffer that will be written before it is read. It
// may hold what an earlier buffer held.
func AllocUnzeroed[T any](dev *devctx.Device, n int) (*Buffer[T], error) {
	b, err := storeOf(dev).Alloc(n, resource.ElementOf[T](), false)
	return (*Buffer[T])(b), wrap("alloc", err)
}

func (b *Buffer[T]) core() *resource.Buffer  { return (*resource.Buffer)(b) }
func (b *Buffer[T]) access() resource.Access { return b.core().Access(false) }
func (b *Buffer[T]) reads(T)                 {}
func (b *Buffer[T]) writes(T)                {}

// Len is the number of elements.
func (b *Buffer[T]) Len() int { return b.core().Len() }

// ID identifies the allocation in the process. Slices and views share it.
func (b *Buffer[T]) ID() uint64 { return b.core().ID() }

// Device is the buffer's domain: the only Device that accepts it.
func (b *Buffer[T]) Device() *devctx.Device { return deviceOf(b.core().Store()) }

// Free ends this handle; submitting an op built from it then fails with [ErrFreed].
// It never blocks, is safe while work is in flight, and may be called again.
func (b *Buffer[T]) Free() { b.core().Free() }

// Retain returns another handle to the same elements, with its own Free.
func (b *Buffer[T]) Retain() (*Buffer[T], error) {
	other, err := b.core().Retain()
	return (*Buffer[T])(other), wrap("retain", err)
}

// Slice returns a handle to the elements from lo up to hi, with its own Free. It is
// ordered as b is, so writes to two slices do not overlap in time; for that, see [Buffer.Split].
func (b *Buffer[T]) Slice(lo, hi int) (*Buffer[T], error) {
	part, err := b.core().Slice(lo, hi)
	return (*Buffer[T])(part), wrap("slice", err)
}

// ReadOnly returns a view of the same elements, with its own Free.
func (b *Buffer[T]) ReadOnly() (*View[T], error) {
	view, err := b.core().Retain()
	return (*View[T])(view), wrap("view", err)
}

// Upload copies src, which has the buffer's length, to the buffer. Each submission
// reads src anew, and has done so when Submit returns.
func (b *Buffer[T]) Upload(src []T) Op[Void] { return Op[Void](plan.Upload(b.core(), src)) }

// Download copies the buffer to a new slice.
func (b *Buffer[T]) Download() Op[[]T] { return Op[[]T](plan.Download[T](b.core())) }

// DownloadTo copies the buffer to dst, which has its length. Leave dst alone until
// the op resolves; it is never touched after that. An op that fails or is
// cancelled leaves dst as it was, unless its copies exceed the staging memory.
func (b *Buffer[T]) DownloadTo(dst []T) Op[Void] {
	return Op[Void](plan.DownloadTo(b.core(), dst))
}

// Fill sets every element to value.
func (b *Buffer[T]) Fill(value T) Op[Void] { return Op[Void](plan.Fill(b.core(), value)) }

// Clone copies the elements to a new allocation on the same device.
func (b *Buffer[T]) Clone() Op[*Buffer[T]] {
	return Op[*Buffer[T]](plan.Clone(b.core(), func(clone *resource.Buffer) *Buffer[T] { return (*Buffer[T])(clone) }))
}

// A View is a handle like [Buffer] through which the elements can only be read. It
// sees what is written through other handles.
type View[T any] resource.Buffer

func (v *View[T]) buffer() *Buffer[T]      { return (*Buffer[T])(v) }
func (v *View[T]) access() resource.Access { return v.buffer().core().Access(true) }
func (v *View[T]) reads(T)                 {}

// Len is the number of elements.
func (v *View[T]) Len() int { return v.buffer().Len() }

// ID is like [Buffer.ID].
func (v *View[T]) ID() uint64 { return v.buffer().ID() }

// Device is like [Buffer.Device].
func (v *View[T]) Device() *devctx.Device { return v.buffer().Device() }

// Free is like [Buffer.Free].
func (v *View[T]) Free() { v.buffer().Free() }

// Retain is like [Buffer.Retain].
func (v *View[T]) Retain() (*View[T], error) { return v.buffer().ReadOnly() }

// Slice is like [Buffer.Slice].
func (v *View[T]) Slice(lo, hi int) (*View[T], error) {
	part, err := v.buffer().Slice(lo, hi)
	return (*View[T])(part), err
}

// Download is like [Buffer.Download].
func (v *View[T]) Download() Op[[]T] { return v.buffer().Download() }

// DownloadTo is like [Buffer.DownloadTo].
func (v *View[T]) DownloadTo(dst []T) Op[Void] { return v.buffer().DownloadTo(dst) }

// Clone is like [Buffer.Clone].
func (v *View[T]) Clone() Op[*Buffer[T]] { return v.buffer().Clone() }
