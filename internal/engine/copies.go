package engine

import (
	"context"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// Void is the result of an op that has none.
type Void = struct{}

func checkLengths(dst, src int) error {
	if dst != src {
		return fmt.Errorf("%w: the destination has %d elements and the source %d; slice the longer",
			driver.ErrInvalid, dst, src)
	}
	return nil
}

// transferStep moves all of b, to or from host, or else the slice of its output.
func transferStep(name string, b *Buffer, upload bool, host []byte) step {
	return step{
		name: name, uses: []use{b.use(upload)}, commands: 1 + b.span.Len/staging.SlabBytes,
		transfer:     &transfer{span: b.span, upload: upload, host: host},
		uncapturable: "it copies a Go slice; copy from or to a HostBuffer instead",
	}
}

// Transfer copies between all of b and host.
func Transfer[T any](b *Buffer, host []T, upload bool) Op[Void] {
	name, dst, src := "download", len(host), b.Len()
	if upload {
		name, dst, src = "upload", src, dst
	}
	if err := firstError(b.exists(), checkLengths(dst, src)); err != nil {
		return Refused[Void](name, err)
	}
	return single[Void](transferStep(name, b, upload, bytesOf(host)))
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// A freshSlice is made only when there is something to put in it.
type freshSlice[T any] struct {
	n        int
	elements []T
}

func (s *freshSlice[T]) get() []T {
	if s.elements == nil {
		s.elements = make([]T, s.n)
	}
	return s.elements
}

func (s *freshSlice[T]) bytes() []byte       { return bytesOf(s.get()) }
func (s *freshSlice[T]) value() (any, error) { return s.get(), nil }
func (s *freshSlice[T]) release(bool)        {}

// Download copies b to a new slice.
func Download[T any](b *Buffer) Op[[]T] {
	if err := b.exists(); err != nil {
		return Refused[[]T]("download", err)
	}
	s := transferStep("download", b, false, nil)
	s.start = func(context.Context, *Device, bool) (output, error) { return &freshSlice[T]{n: b.Len()}, nil }
	return yielding[[]T](s)
}

// CopyAcross copies src, which may be another device's, to dst by way of the host.
func CopyAcross(dst, src *Buffer) Op[Void] {
	const name = "copy across"
	if err := firstError(dst.exists(), src.exists(), checkLengths(dst.Len(), src.Len())); err != nil {
		return Refused[Void](name, err)
	}
	if dst.Device() == src.Device() {
		return Copy(dst, src)
	}
	s := transferStep(name, dst, true, nil)
	s.uncapturable = "it reads another device"
	s.start = func(ctx context.Context, d *Device, mayWait bool) (output, error) {
		if !mayWait && src.handle.ref.res.order.lastWrite().pending() {
			return nil, driver.ErrBusy
		}
		via := &freshSlice[byte]{n: src.span.Len}
		fetch := transferStep("download", src, false, via.get())
		var fetchErr error
		stopped := d.block(ctx, func(ctx context.Context) error {
			fetched := Submit(ctx, Target{Device: src.Device()}, single[Void](fetch), !mayWait)
			_, fetchErr = fetched.Await(ctx)
			return ctx.Err()
		})
		return via, firstError(stopped, fetchErr)
	}
	return single[Void](s)
}

// Copy copies between buffers of one device, in device or pinned memory.
func Copy(dst, src *Buffer) Op[Void] {
	err := firstError(dst.exists(), src.exists(), checkLengths(dst.Len(), src.Len()))
	switch {
	case err != nil:
	case dst.Device() != src.Device():
		err = src.handle.ref.res.foreignTo(dst.Device())
	case dst.span.Overlaps(src.span):
		err = fmt.Errorf("%w: the source and the destination overlap", driver.ErrInvalid)
	}
	if err != nil {
		return Refused[Void]("copy", err)
	}
	return single[Void](step{
		name: "copy", uses: []use{dst.use(true), src.use(false)}, commands: 1,
		enqueue: func(x *Exec, _ output) error { return x.copy(dst.span, src.span) },
	})
}

func (x *Exec) copy(dst, src driver.Span) error {
	if dst.Len == 0 {
		return nil
	}
	err := x.queue.Copy(dst, src)
	if err == nil {
		x.countCopy(dst, src)
	}
	return err
}

func (x *Exec) countCopy(dst, src driver.Span) {
	switch {
	case dst.Mem.Pinned == src.Mem.Pinned:
	case x.capturing != nil && src.Mem.Pinned:
		x.capturing.uploaded += dst.Len
	case x.capturing != nil:
		x.capturing.downloaded += dst.Len
	default:
		x.dev.totals.copied(src.Mem.Pinned, dst.Len)
	}
}

type newBufferOutput[T any] struct {
	buffer *Buffer
	wrap   func(*Buffer) T
}

func (o *newBufferOutput[T]) value() (any, error) { return o.wrap(o.buffer), nil }

func (o *newBufferOutput[T]) release(delivered bool) {
	if !delivered {
		o.buffer.Free()
	}
}

// Clone copies b to a new device buffer. Nobody sees that one until the copy
// has ended, so it needs no place in the order.
func Clone[T any](b *Buffer, wrap func(*Buffer) T) Op[T] {
	if err := b.exists(); err != nil {
		return Refused[T]("clone", err)
	}
	return yielding[T](step{
		name: "clone", uses: []use{b.use(false)}, commands: 1,
		uncapturable: "it allocates; allocate beforehand and Copy",
		start: func(_ context.Context, d *Device, _ bool) (output, error) {
			clone, err := d.alloc(b.Len(), b.elem, false)
			return &newBufferOutput[T]{clone, wrap}, err
		},
		enqueue: func(x *Exec, out output) error { return x.copy(out.(*newBufferOutput[T]).buffer.span, b.span) },
	})
}

// oddFillCommands is about how often a provider doubles a pattern that it has no
// single command for, after one command for each word of it.
const oddFillCommands = 8

// Fill sets every element of b.
func Fill[T any](b *Buffer, value T) Op[Void] {
	if err := b.exists(); err != nil {
		return Refused[Void]("fill", err)
	}
	pattern := bytesOf([]T{value})
	commands := 1
	if len(pattern) == 3 || len(pattern) > 4 {
		commands = len(pattern)/4 + oddFillCommands
	}
	return single[Void](step{
		name: "fill", uses: []use{b.use(true)}, commands: commands,
		enqueue: func(x *Exec, _ output) error {
			if b.span.Len == 0 {
				return nil
			}
			return x.queue.Fill(b.span, pattern)
		},
	})
}
