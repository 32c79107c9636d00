package resource

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Buffer is a handle to a range of device or pinned memory. Its methods accept
// a nil or zero Buffer.
type Buffer struct {
	own  Handle // unset if the buffer is borrowed
	span driver.Span
	elem *Element
	view *view // nil unless the buffer came by way of Range, Split or Import
	// marked is the buffer as written and as only read, for an Access to point to.
	marked [2]marking
}

func newBuffer(res *Resource, span driver.Span, elem *Element) *Buffer {
	b := &Buffer{span: span, elem: elem}
	b.mark()
	b.own.Adopt(res)
	return b
}

// Lender is the buffer that b is a Range of, or else b.
func (b *Buffer) Lender() *Buffer {
	if b.view != nil && b.view.lender != nil {
		return b.view.lender
	}
	return b
}

func (b *Buffer) handle() *Handle {
	if b.view != nil && b.view.lender != nil {
		return &b.view.lender.own
	}
	return &b.own
}

// Exists refuses a buffer that was never allocated. Whether it has been freed is
// checked on each submission.
func (b *Buffer) Exists() error {
	if b == nil || (b.elem == nil && b.view == nil) {
		if b.IsNull() {
			return errNull
		}
		return fmt.Errorf("%w: nil or unallocated buffer", driver.ErrInvalid)
	}
	if b.view != nil {
		return b.view.err
	}
	return nil
}

// Len is the number of elements.
func (b *Buffer) Len() int {
	if b.Exists() != nil {
		return 0
	}
	return b.span.Len / b.elem.size
}

// ID is the allocation's id, which views share.
func (b *Buffer) ID() uint64 {
	if b.Exists() != nil {
		return 0
	}
	return b.handle().id
}

// Store is the store that the buffer belongs to.
func (b *Buffer) Store() *Store {
	if b.Exists() != nil {
		return nil
	}
	return b.handle().res.store
}

// Free drops the handle's reference.
func (b *Buffer) Free() {
	if b != nil {
		b.own.Drop()
	}
}

// Share takes a reference to the allocation.
func (b *Buffer) Share() (*Resource, error) {
	if err := b.Exists(); err != nil {
		return nil, err
	}
	return b.handle().Share()
}

// Retain makes a new handle to the same elements.
func (b *Buffer) Retain() (*Buffer, error) { return b.Slice(0, b.Len()) }

// Span is the buffer's memory.
func (b *Buffer) Span() driver.Span { return b.span }

// Overlaps reports whether two buffers share a byte. One that was freed shares none with
// the allocation that has its memory now.
func (b *Buffer) Overlaps(other *Buffer) bool {
	if !b.span.Overlaps(other.span) {
		return false
	}
	return b.ID() == other.ID() || b.Resource().kind == ImportedBuffer || other.Resource().kind == ImportedBuffer
}

// Element is the type of the buffer's elements.
func (b *Buffer) Element() *Element { return b.elem }

// Resource is the allocation, which views share.
func (b *Buffer) Resource() *Resource { return b.handle().Resource() }

// Use makes any use of a module's variable exclusive: every launch from the
// module counts as a read of it, and may in truth write it.
func (b *Buffer) Use(write bool) Use {
	u := b.handle().Use(write)
	if u.Res.kind == LoadedModule {
		u.Write = true
	} else {
		u.Part = b.part()
	}
	return u
}

// BeingWritten reports whether a read of the buffer would wait for a write.
func (b *Buffer) BeingWritten() bool {
	u := b.Use(false)
	u.Res.store.Ordering.Lock()
	defer u.Res.store.Ordering.Unlock()
	return u.Res.History.BeingWritten(u.Part)
}

// An Access is a buffer and what a kernel or session does to it. It is one word, so that putting
// it in an interface allocates nothing.
type Access struct{ marked *marking }

type marking struct {
	buffer   *Buffer
	readOnly bool
}

func (b *Buffer) mark() { b.marked = [2]marking{{b, false}, {b, true}} }

// Access declares a use of the buffer.
func (b *Buffer) Access(readOnly bool) Access {
	switch {
	case b == nil:
		return Access{}
	case b.IsNull():
		return NullAccess()
	case readOnly:
		return Access{&b.marked[1]}
	}
	return Access{&b.marked[0]}
}

// Buffer is the buffer used.
func (a Access) Buffer() *Buffer {
	if a.marked == nil {
		return nil
	}
	return a.marked.buffer
}

// ReadOnly reports whether the buffer is only read.
func (a Access) ReadOnly() bool { return a.marked != nil && a.marked.readOnly }
