package plan

import (
	"cmp"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A Rect is documented on ops.Rect, which converts to it.
type Rect struct {
	Rows, Width          int
	DstOffset, DstStride int
	SrcOffset, SrcStride int
}

// Copy2D copies rows between buffers of one device, in device or pinned memory.
func Copy2D(dst, src *resource.Buffer, rect Rect) Op[Void] {
	const name = "copy 2d"
	rows, err := rect.between(dst, src)
	if err != nil {
		return Refused[Void](name, err, dst.Access(false))
	}
	step := Custom{Name: name, Uses: []resource.Use{dst.Use(true), src.Use(false)}, Enqueue: Nothing}
	step.Memory = []resource.Access{src.Access(true), dst.Access(false)}
	if rows == nil {
		return New[Void](step)
	}
	bytes := rows.Count * rows.Width
	step.Commands, step.Kind = rows.Commands(dst.Store().Domain.Driver), KindOfName(name, bytes)
	step.Enqueue = func(c *Cursor, _ Output) error { return rows.Enqueue(c.Queue) }
	step.Uploaded, step.Downloaded = Crossing(rows.Dst, rows.Src, bytes)
	return New[Void](step)
}

// between checks the rect against the buffers and gives it in bytes, or nil if it is empty.
func (r Rect) between(dst, src *resource.Buffer) (*driver.Rows, error) {
	switch err := cmp.Or(dst.Exists(), src.Exists()); {
	case err != nil:
		return nil, err
	case dst.Store() != src.Store():
		return nil, src.Resource().ForeignTo(dst.Store())
	case min(r.Rows, r.Width, r.DstOffset, r.DstStride, r.SrcOffset, r.SrcStride) < 0:
		return nil, fmt.Errorf("%w: %+v has a negative field", driver.ErrInvalid, r)
	case r.Rows == 0 || r.Width == 0:
		return nil, nil
	}
	rows := &driver.Rows{Count: r.Rows}
	var dstErr, srcErr error
	rows.Dst, rows.DstPitch, dstErr = r.within(dst, "destination", r.DstOffset, r.DstStride)
	rows.Src, rows.SrcPitch, srcErr = r.within(src, "source", r.SrcOffset, r.SrcStride)
	if err := cmp.Or(dstErr, srcErr); err != nil {
		return nil, err
	}
	rows.Width = r.Width * elementBytes(dst)
	if rows.DstPitch == rows.Width && rows.SrcPitch == rows.Width {
		all := rows.Dst.Len
		rows.Count, rows.Width, rows.DstPitch, rows.SrcPitch = 1, all, all, all
	}
	if to, from, found := sharedRow(rows); found && dst.Overlaps(src) {
		return nil, fmt.Errorf("%w: row %d of the source and row %d of the destination overlap", driver.ErrInvalid, from, to)
	}
	return rows, nil
}

func elementBytes(b *resource.Buffer) int { return int(b.Element().Type().Size()) }

// within finds one side of a rect that is not empty. It divides rather than multiplies until
// the rows are known to fit, so nothing overflows.
func (r Rect) within(b *resource.Buffer, side string, offset, stride int) (_ driver.Span, pitch int, _ error) {
	if stride = cmp.Or(stride, r.Width); stride < r.Width {
		return driver.Span{}, 0, fmt.Errorf("%w: the %s's stride, %d, is less than the width, %d", driver.ErrInvalid, side, stride, r.Width)
	}
	if room := b.Len() - offset; room < r.Width || (room-r.Width)/stride < r.Rows-1 {
		return driver.Span{}, 0, fmt.Errorf("%w: %d rows of %d elements, %d apart from offset %d, do not fit the %s, which has %d",
			driver.ErrInvalid, r.Rows, r.Width, stride, offset, side, b.Len())
	}
	if r.Rows == 1 {
		stride = r.Width
	}
	size := elementBytes(b)
	return b.Span().Sub(offset*size, ((r.Rows-1)*stride+r.Width)*size), stride * size, nil
}

// sharedRow finds a row of the destination that overlaps one of the source. Rows may
// interleave without doing so, as the two halves of an image do.
func sharedRow(r *driver.Rows) (to, from int, found bool) {
	if !r.Dst.Overlaps(r.Src) {
		return 0, 0, false
	}
	for to < r.Count && from < r.Count {
		switch ahead := r.Dst.Off + to*r.DstPitch - (r.Src.Off + from*r.SrcPitch); {
		case ahead >= r.Width:
			from++
		case ahead <= -r.Width:
			to++
		default:
			return to, from, true
		}
	}
	return 0, 0, false
}
