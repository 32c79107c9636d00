package compound

// This file copies between a buffer and a reader or a writer, as one op for each chunk.
// Read and Write are called on the caller's goroutine, so neither outlives the call.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/promise"
	"github.com/gpuasync/gpuasync/internal/resource"
)

const (
	// chunkBytes is large beside the cost of an op, and small enough to stay in a cache
	// from Read until it is staged.
	chunkBytes     = 1 << 20
	chunksInFlight = 4
)

// A pipe is one call of UploadFrom or DownloadInto.
type pipe struct {
	target   engine.Target
	ctx      context.Context  // ends with the call, and with it the ops still in flight
	buffer   *resource.Buffer // a handle of the pipe's own
	chunkLen int              // in elements
	inFlight []chunk          // oldest first
}

type chunk struct {
	copied *promise.Cell[plan.Void]
	bytes  []byte
}

// openPipe refuses what any op would, before a byte is taken from a reader.
func openPipe(ctx context.Context, t engine.Target, b *resource.Buffer) (*pipe, error) {
	if err := cmp.Or(t.Check(ctx), b.Exists()); err != nil {
		return nil, err
	}
	if s := t.Device.Store(); b.Store() != s {
		return nil, b.Resource().ForeignTo(s)
	}
	if ctx.Err() != nil {
		return nil, promise.ContextError(ctx)
	}
	own, err := b.Retain()
	if err != nil {
		return nil, err
	}
	return &pipe{target: t, ctx: ctx, buffer: own, chunkLen: max(chunkBytes/int(b.Element().Type().Size()), 1)}, nil
}

// stopped says why no further Read or Write may start, or is nil.
func (p *pipe) stopped() error {
	if p.ctx.Err() != nil {
		return promise.ContextError(p.ctx)
	}
	return p.target.Device.Err()
}

// call makes one Read or Write, and turns a panic or an impossible count into an error.
func call(name string, readOrWrite func([]byte) (int, error), bytes []byte) (n int, err error) {
	err = promise.Guard(func() (err error) {
		n, err = readOrWrite(bytes)
		return err
	})
	if n < 0 || n > len(bytes) {
		return 0, fmt.Errorf("%w: %s of %d bytes returned %d", driver.ErrInvalid, name, len(bytes), n)
	}
	return n, err
}

// submitChunk starts a copy between elements and the part of the buffer that begins at from.
func submitChunk[T any](p *pipe, from int, elements []T, copyOf func(*resource.Buffer, []T) plan.Op[plan.Void]) error {
	part, err := p.buffer.Slice(from, from+len(elements))
	if err != nil {
		return err
	}
	defer part.Free()
	copied := engine.Submit(p.ctx, p.target, copyOf(part, elements), driver.MayBlock)
	p.inFlight = append(p.inFlight, chunk{copied, resource.BytesOf(elements)})
	return nil
}

// awaitOldest returns the host's side of the oldest chunk in flight, once its op has succeeded.
func (p *pipe) awaitOldest() ([]byte, error) {
	oldest := p.inFlight[0]
	p.inFlight = p.inFlight[1:]
	if _, err := oldest.copied.Await(p.ctx); err != nil {
		return nil, err
	}
	return oldest.bytes, nil
}

// throughPipe says how far a copy that failed had got. It is not safe to retry even if the op that
// failed had not started, as the reader or the writer has moved on.
func throughPipe(ctx context.Context, t engine.Target, b *resource.Buffer, copyChunks func(*pipe) (int64, error)) (int64, error) {
	p, err := openPipe(ctx, t, b)
	if err != nil {
		return 0, err
	}
	defer p.buffer.Free()
	var cancel context.CancelFunc
	p.ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	done, err := copyChunks(p)
	if err != nil {
		return done, fmt.Errorf("after %d of %d bytes: %w", done, b.Span().Len, promise.OfAnotherOp(err))
	}
	return done, nil
}

// UploadFrom fills b from r, and returns how many bytes are known to have arrived.
func UploadFrom[T any](ctx context.Context, t engine.Target, b *resource.Buffer, r io.Reader) (int64, error) {
	if r == nil || resource.IsNilPointer(r) {
		return 0, fmt.Errorf("%w: nil reader", driver.ErrInvalid)
	}
	return throughPipe(ctx, t, b, func(p *pipe) (int64, error) { return uploadChunks[T](p, r) })
}

func uploadChunks[T any](p *pipe, r io.Reader) (done int64, _ error) {
	// settle counts the chunks that have arrived, and waits until at most leave are in flight.
	settle := func(leave int) error {
		for len(p.inFlight) > leave || (len(p.inFlight) > 0 && p.inFlight[0].copied.Resolved()) {
			bytes, err := p.awaitOldest()
			if err != nil {
				return err
			}
			done += int64(len(bytes))
		}
		return nil
	}
	size := int(p.buffer.Element().Type().Size())
	elements := make([]T, min(p.chunkLen, p.buffer.Len())) // one is enough, as Submit has read it on returning
	var readErr error
	for from := 0; from < p.buffer.Len() && readErr == nil; {
		var got int
		got, readErr = p.readFull(r, resource.BytesOf(elements[:min(len(elements), p.buffer.Len()-from)]))
		whole := elements[:got/size]
		switch {
		case from+len(whole) == p.buffer.Len():
			readErr = nil // as in io.ReadFull, an error with the last byte does not count
		case errors.Is(readErr, io.EOF):
			readErr = fmt.Errorf("the reader ended at byte %d: %w", from*size+got, io.ErrUnexpectedEOF)
		case readErr != nil:
			readErr = fmt.Errorf("reading at byte %d: %w", from*size+got, readErr)
		}
		if len(whole) > 0 {
			if err := submitChunk(p, from, whole, plan.Upload[T]); err != nil {
				return done, err
			}
		}
		if err := settle(chunksInFlight - 1); err != nil {
			return done, err
		}
		from += len(whole)
	}
	err := settle(0)
	return done, cmp.Or(err, readErr)
}

// readFull reads until into is full, r fails or the pipe has stopped.
func (p *pipe) readFull(r io.Reader, into []byte) (n int, err error) {
	for n < len(into) && err == nil {
		if err := p.stopped(); err != nil {
			return n, err
		}
		var more int
		more, err = call("Read", r.Read, into[n:])
		n += more
	}
	return n, err
}

// DownloadInto writes b to w, and returns how many bytes w is known to have taken.
func DownloadInto[T any](ctx context.Context, t engine.Target, w io.Writer, b *resource.Buffer) (int64, error) {
	if w == nil || resource.IsNilPointer(w) {
		return 0, fmt.Errorf("%w: nil writer", driver.ErrInvalid)
	}
	return throughPipe(ctx, t, b, func(p *pipe) (int64, error) { return downloadChunks[T](p, w) })
}

func downloadChunks[T any](p *pipe, w io.Writer) (done int64, _ error) {
	var written []T // the memory of the last chunk that w has finished with
	for from := 0; from < p.buffer.Len() || len(p.inFlight) > 0; {
		for ; from < p.buffer.Len() && len(p.inFlight) < chunksInFlight; written = nil {
			n := min(p.chunkLen, p.buffer.Len()-from)
			if written == nil {
				written = make([]T, n)
			}
			if err := submitChunk(p, from, written[:n], plan.DownloadTo[T]); err != nil {
				return done, err
			}
			from += n
		}
		bytes, err := p.awaitOldest()
		if err != nil {
			return done, err
		}
		if err := p.stopped(); err != nil {
			return done, err
		}
		taken, err := call("Write", w.Write, bytes)
		done += int64(taken)
		if err != nil || taken < len(bytes) {
			return done, cmp.Or(err, io.ErrShortWrite)
		}
		written = resource.SliceOf[T](bytes)
	}
	return done, nil
}
