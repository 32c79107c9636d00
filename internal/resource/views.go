package resource

// This file derives buffers from a buffer.

import (
	"cmp"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
)

// A view is what sets a derived buffer apart. It does not change once made.
type view struct {
	// lender is the buffer by whose handle a borrowed one lives.
	lender *Buffer
	// part is the bytes by which ops on the buffer are ordered, or nil for the whole allocation.
	part *order.Part
	// err is why Range could make no buffer.
	err error
}

func (b *Buffer) part() *order.Part {
	if b.view == nil {
		return nil
	}
	return b.view.part
}

func (b *Buffer) elements(what string, lo, hi int) (driver.Span, error) {
	if err := b.Exists(); err != nil {
		return driver.Span{}, err
	}
	if lo < 0 || hi < lo || hi > b.Len() {
		return driver.Span{}, fmt.Errorf("%w: %s [%d:%d] of a buffer of %d elements", driver.ErrInvalid, what, lo, hi, b.Len())
	}
	return b.span.Sub(lo*b.elem.size, (hi-lo)*b.elem.size), nil
}

// derive makes a new handle that is ordered as b is.
func (b *Buffer) derive(span driver.Span, elem *Element) (*Buffer, error) {
	res, err := b.Share()
	if err != nil {
		return nil, err
	}
	derived := newBuffer(res, span, elem)
	derived.own.sharedInput = b.handle().sharedInput
	if part := b.part(); part != nil {
		derived.view = &view{part: part}
	}
	return derived, nil
}

// MarkSharedInput sets whether ops may only read through b, a handle that nobody else has yet.
// It passes over a module's variable, whose every use counts as a write.
func (b *Buffer) MarkSharedInput(shared bool) {
	b.own.sharedInput = shared && b.Resource().kind != LoadedModule
}

// Slice makes a new handle to the elements from lo up to hi.
func (b *Buffer) Slice(lo, hi int) (*Buffer, error) {
	span, err := b.elements("slice", lo, hi)
	if err != nil {
		return nil, err
	}
	return b.derive(span, b.elem)
}

// Range borrows the elements from lo up to hi. What is wrong with that, Exists reports.
func (b *Buffer) Range(lo, hi int) *Buffer {
	both := new(struct {
		buffer Buffer
		view   view
	})
	r, v := &both.buffer, &both.view
	r.view = v
	r.mark()
	if b != nil {
		v.lender = b.Lender()
	}
	if r.span, v.err = b.elements("range", lo, hi); v.err == nil {
		r.elem, v.part = b.elem, b.part()
	}
	return r
}

// Cast makes a new handle to the same bytes, as other elements.
func (b *Buffer) Cast(elem *Element) (*Buffer, error) {
	if err := cmp.Or(b.Exists(), elem.err); err != nil {
		return nil, err
	}
	if b.span.Len%elem.size != 0 {
		return nil, fmt.Errorf("%w: %d bytes are not a whole number of %s, which has %d", driver.ErrInvalid, b.span.Len, elem.typ, elem.size)
	}
	if err := elem.checkAligned(b.span.Addr()); err != nil {
		return nil, err
	}
	return b.derive(b.span, elem)
}

// Split makes new handles to consecutive parts of b, each ordered by its own bytes.
func (b *Buffer) Split(lengths []int) ([]*Buffer, error) {
	if err := b.checkSplit(lengths); err != nil {
		return nil, err
	}
	res, err := b.Share()
	if err != nil {
		return nil, err
	}
	defer res.Release()
	parts, at := make([]*Buffer, len(lengths)), 0
	for i, n := range lengths {
		span := b.span.Sub(at, n*b.elem.size)
		at += span.Len
		res.Retain()
		parts[i] = newPart(res, span, b.elem)
		parts[i].own.sharedInput = b.handle().sharedInput
	}
	return parts, nil
}

func (b *Buffer) checkSplit(lengths []int) error {
	if err := b.Exists(); err != nil {
		return err
	}
	left := b.Len()
	for i, n := range lengths {
		if n < 0 || n > left {
			return fmt.Errorf("%w: part %d has length %d, with %d of the buffer's %d elements left", driver.ErrInvalid, i, n, left, b.Len())
		}
		left -= n
	}
	if left > 0 {
		return fmt.Errorf("%w: the parts have %d of the buffer's %d elements; add a part for the rest, or split a Range",
			driver.ErrInvalid, b.Len()-left, b.Len())
	}
	return nil
}
