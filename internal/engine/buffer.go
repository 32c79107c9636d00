package engine

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Buffer is a handle to a range of device or pinned memory. Its methods accept
// a nil or zero Buffer.
type Buffer struct {
	handle Handle
	span   driver.Span
	elem   Element
}

func newBuffer(res *Resource, span driver.Span, elem Element) *Buffer {
	b := &Buffer{span: span, elem: elem}
	b.handle.adopt(res)
	return b
}

// exists refuses a buffer that was never allocated. Whether it has been freed is
// checked on each submission.
func (b *Buffer) exists() error {
	if b == nil || b.handle.ref == nil {
		return fmt.Errorf("%w: nil or unallocated buffer", driver.ErrInvalid)
	}
	return nil
}

// Len is the number of elements.
func (b *Buffer) Len() int {
	if b.exists() != nil {
		return 0
	}
	return b.span.Len / b.elem.size
}

// ID is the allocation's id, which views share.
func (b *Buffer) ID() uint64 {
	if b.exists() != nil {
		return 0
	}
	return b.handle.ref.res.id
}

// Device is the buffer's domain.
func (b *Buffer) Device() *Device {
	if b.exists() != nil {
		return nil
	}
	return b.handle.ref.res.dev
}

// Free drops the handle's reference.
func (b *Buffer) Free() {
	if b != nil {
		b.handle.drop()
	}
}

// Slice makes a new handle to the elements from lo up to hi.
func (b *Buffer) Slice(lo, hi int) (*Buffer, error) {
	if err := b.exists(); err != nil {
		return nil, err
	}
	if lo < 0 || hi < lo || hi > b.Len() {
		return nil, fmt.Errorf("%w: slice [%d:%d] of a buffer of %d elements", driver.ErrInvalid, lo, hi, b.Len())
	}
	res, err := b.handle.share()
	if err != nil {
		return nil, err
	}
	return newBuffer(res, b.span.Sub(lo*b.elem.size, (hi-lo)*b.elem.size), b.elem), nil
}

// Retain makes a new handle to the same elements.
func (b *Buffer) Retain() (*Buffer, error) { return b.Slice(0, b.Len()) }

// use makes any use of a module's variable exclusive: every launch from the
// module counts as a read of it, and may in truth write it.
func (b *Buffer) use(write bool) use { return b.handle.use(write || b.handle.ref.res.kind == module) }

// An Access is a buffer and what a kernel or session does to it.
type Access struct {
	buffer   *Buffer
	readOnly bool
}

// Access declares a use of the buffer.
func (b *Buffer) Access(readOnly bool) Access { return Access{b, readOnly} }

// Buffer is the buffer used.
func (a Access) Buffer() *Buffer { return a.buffer }

// A Lease lends a buffer's address to other code.
type Lease struct {
	res      *Resource
	span     driver.Span
	released atomic.Bool
}

// Export waits for the work already submitted on the buffer, and leases it.
func (b *Buffer) Export(ctx context.Context) (*Lease, error) {
	if err := b.exists(); err != nil {
		return nil, err
	}
	res, err := b.handle.share()
	if err != nil {
		return nil, err
	}
	barrier := single[struct{}](step{
		name: "export", uses: []use{b.use(true)}, needs: driver.ForeignMemory, needsFor: "device pointers",
		enqueue: func(*Exec, output) error { return nil },
	})
	if _, err = Run(ctx, Target{Device: res.dev}, barrier); err == nil {
		err = res.pin()
	}
	if err != nil {
		res.release()
		return nil, err
	}
	return &Lease{res: res, span: b.span}, nil
}

// Span is the leased range, or the zero Span after Release.
func (l *Lease) Span() driver.Span {
	if l == nil || l.released.Load() {
		return driver.Span{}
	}
	return l.span
}

// Release ends the lease.
func (l *Lease) Release() {
	if l != nil && l.res != nil && !l.released.Swap(true) {
		l.res.unpin()
		l.res.release()
	}
}
