package compound

// A copy by way of the host takes its source as it is before any part of its op is enqueued, has
// read it when Submit returns, and may not write its destination before the op's turn. So the data
// must wait somewhere. A large copy's waits on the destination's GPU, and gets there piece by piece.

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// acrossPiece is the most of a copy that is on the Go heap at once.
const acrossPiece = 8 << 20

func hostCopy(dst, src *resource.Buffer) plan.Custom {
	var step plan.Custom
	switch {
	case src.Span().Len <= acrossPiece:
		step = copyThroughSlice(dst, src)
	case engine.DeviceOf(dst.Store()).RunsOnHost():
		step = copyInPlace(dst, src)
	default:
		step = copyThroughRoom(dst, src)
	}
	start := step.Start
	step.Name, step.Uncapturable = acrossName, acrossUncapturable
	step.Start = func(ctx context.Context, s *resource.Store, mayWait bool) (plan.Output, error) {
		if !mayWait && wouldWaitToRead(src) {
			return nil, driver.ErrBusy
		}
		return start(ctx, s, mayWait)
	}
	return step
}

func copyThroughSlice(dst, src *resource.Buffer) plan.Custom {
	return plan.Custom{
		UploadTo: dst,
		Start: func(ctx context.Context, s *resource.Store, mayWait bool) (plan.Output, error) {
			via := plan.NewSlice[byte](src.Span().Len)
			return via, blocking(ctx, s.Domain, func(ctx context.Context) error {
				return errOf(runBeside(ctx, src, plan.DownloadBytes(src, via.Bytes()), mayWait))
			})
		},
	}
}

func copyThroughRoom(dst, src *resource.Buffer) plan.Custom {
	size := src.Span().Len
	return plan.Custom{
		Uses: []resource.Use{dst.Use(true)}, Commands: 1, Kind: plan.KindOfName(acrossName, size),
		Start: func(ctx context.Context, s *resource.Store, mayWait bool) (plan.Output, error) {
			w, err := newWaitingRoom(ctx, s, size, mayWait)
			if err != nil {
				return nil, err
			}
			if err := blocking(ctx, s.Domain, func(ctx context.Context) error { return w.fill(ctx, src) }); err != nil {
				w.buffer.Free()
				return nil, err
			}
			return w, nil
		},
		Enqueue: func(c *plan.Cursor, out plan.Output) error {
			return c.Queue.Copy(dst.Span(), out.(*waitingRoom).buffer.Span())
		},
	}
}

// wouldWaitToRead reports whether a read of b would come behind other work.
func wouldWaitToRead(b *resource.Buffer) bool {
	return b.BeingWritten() || !engine.DeviceOf(b.Store()).HasIdleLane()
}

// readOnHost gives read the memory of src, in an op on its device, which must run on the host.
// When it returns, read has ended or will never begin.
func readOnHost(ctx context.Context, src *resource.Buffer, mayWait bool, read func([]byte) error) error {
	var once sync.Once
	var readErr error
	size := src.Span().Len
	_, err := runBeside(ctx, src, plan.New[plan.Void](plan.Custom{
		Name: acrossName, Uses: []resource.Use{src.Use(false)}, Commands: 1, Kind: plan.KindOfName("read across", size), Downloaded: size,
		Waits: true,
		Enqueue: func(c *plan.Cursor, _ plan.Output) error {
			return c.Stream.(driver.HostRunner).RunHost(func() bool {
				once.Do(func() { readErr = read(src.Span().Bytes()) })
				return true
			})
		},
	}), mayWait)
	once.Do(func() {})
	return cmp.Or(err, readErr)
}

func errOf[T any](_ T, err error) error { return err }

// A waitingRoom is a buffer of bytes that nobody else sees, so it needs no place in the order.
type waitingRoom struct {
	buffer  *resource.Buffer
	mayWait bool
}

func (*waitingRoom) Value(context.Context) (any, error) { return plan.Void{}, nil }
func (w *waitingRoom) Release(bool)                     { w.buffer.Free() }

// newWaitingRoom falls back on pinned memory, so that a full device can still be copied to.
func newWaitingRoom(ctx context.Context, s *resource.Store, size int, mayWait bool) (*waitingRoom, error) {
	bytes := resource.ElementOf[byte]()
	b, err := s.AllocForOp(ctx, mayWait, size, bytes)
	if !errors.Is(err, driver.ErrOutOfMemory) {
		return &waitingRoom{b, mayWait}, err
	}
	w := &waitingRoom{mayWait: mayWait}
	return w, s.Domain.Aside(ctx, mayWait, true, func() (err error) {
		w.buffer, err = s.AllocHost(size, bytes)
		return err
	}, func() { w.buffer.Free() })
}

// fill reads src in one op, so that no write to it can come between two pieces.
func (w *waitingRoom) fill(ctx context.Context, src *resource.Buffer) error {
	if engine.DeviceOf(src.Store()).RunsOnHost() {
		return readOnHost(ctx, src, w.mayWait, func(data []byte) error { return w.fillFromBytes(ctx, data) })
	}
	clone, err := runBeside(ctx, src, plan.Clone(src, func(b *resource.Buffer) *resource.Buffer { return b }), w.mayWait)
	if errors.Is(err, driver.ErrOutOfMemory) {
		whole := make([]byte, src.Span().Len)
		if _, err := runBeside(ctx, src, plan.DownloadBytes(src, whole), w.mayWait); err != nil {
			return err
		}
		return w.fillFromBytes(ctx, whole)
	} else if err != nil {
		return err
	}
	defer clone.Free()

	elementSize := clone.Span().Len / clone.Len()
	window := make([]byte, max(acrossPiece/elementSize, 1)*elementSize)
	return w.fillInPieces(ctx, len(window), func(lo, hi int) ([]byte, error) {
		part, err := clone.Slice(lo/elementSize, hi/elementSize)
		if err != nil {
			return nil, err
		}
		defer part.Free()
		return window[:hi-lo], errOf(runBeside(ctx, part, plan.DownloadBytes(part, window[:hi-lo]), w.mayWait))
	})
}

func (w *waitingRoom) fillFromBytes(ctx context.Context, data []byte) error {
	return w.fillInPieces(ctx, acrossPiece, func(lo, hi int) ([]byte, error) { return data[lo:hi], nil })
}

// fillInPieces reads each piece while the last is on its way to the device.
func (w *waitingRoom) fillInPieces(ctx context.Context, piece int, read func(lo, hi int) ([]byte, error)) error {
	sent := func() error { return nil }
	for lo, size := 0, w.buffer.Len(); lo < size; lo += piece {
		hi := min(lo+piece, size)
		data, err := read(lo, hi)
		if err != nil {
			return err
		}
		if err := sent(); err != nil {
			return err
		}
		part, err := w.buffer.Slice(lo, hi)
		if err != nil {
			return err
		}
		upload := submitBeside(ctx, part, plan.Named(plan.Upload(part, data), acrossName), w.mayWait)
		part.Free()
		sent = func() error { return errOf(upload.Await(ctx)) }
	}
	return sent()
}
