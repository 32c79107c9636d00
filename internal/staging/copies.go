package staging

import (
	"context"
	"errors"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// A Transfer is a copy between a Go slice and a buffer.
type Transfer struct {
	Span   driver.Span
	Upload bool
	// Host is the slice. Of an upload, it is what has not been read yet.
	Host []byte
	// Late, if set, gives Host when it is first needed.
	Late Slice

	off int // in the lease
}

// A Slice is host memory that may be made on demand.
type Slice interface{ Bytes() []byte }

func (t *Transfer) host() []byte {
	if t.Late != nil {
		t.Host, t.Late = t.Late.Bytes(), nil
	}
	return t.Host
}

// Copies takes the transfers of one op through staging, in one of three ways:
//
//   - Direct: uploads are staged before the op joins a lane, and each transfer is one command.
//   - In pieces: each upload is staged as it is enqueued, overlapped with its own copies.
//   - Through a ring of two windows, if they exceed the pool or what can be pinned of it.
//     Enqueuing then waits for the device.
//
// The zero value has no transfers, and a Copies can be reused after Release.
type Copies struct {
	transfers []Transfer
	bytes     int
	window    int // of the ring, or 0
	direct    bool

	pool   *Pool // set while lease is held
	lease  Lease
	opened int // the ring's window that is being filled

	// hostMu is held while the user's slices are touched after Acquire.
	hostMu      sync.Mutex
	detached    bool // hostMu; downloads go nowhere
	ownsUploads bool // hostMu; their slices are no longer the user's
	copiedOut   int  // the offset up to which downloads are done
}

const (
	// directBytes is the most that is uploaded directly.
	directBytes = 128 << 10
	// stagedAtOnce bounds how long the user's slices are held against Detach.
	stagedAtOnce = 16 << 20
)

// uploadPiece is how much of an upload of n bytes is staged before its copy is enqueued.
func uploadPiece(n int) int { return min(max(n/8, min(n/2, 2*directBytes), directBytes), SlabBytes) }

// Commands is about the most driver commands that a transfer takes.
func (t *Transfer) Commands() int {
	commands := 1 + t.Span.Len/SlabBytes
	if t.Upload {
		commands += (t.Span.Len-1)/uploadPiece(t.Span.Len) + t.Span.Len/stagedAtOnce
	}
	return commands
}

// Lay gives the transfers their places in a lease from pool. It keeps the slice.
func (c *Copies) Lay(pool *Pool, transfers []Transfer) {
	c.transfers, c.bytes, c.opened, c.copiedOut, c.detached, c.ownsUploads = transfers, 0, 0, 0, false, false
	uploaded := 0
	for i := range transfers {
		t := &transfers[i]
		t.off = c.bytes
		c.bytes += (t.Span.Len + Align - 1) &^ (Align - 1)
		if t.Upload {
			uploaded += t.Span.Len
		}
	}
	c.window = pool.Window(c.bytes)
	c.direct = c.window == 0 && uploaded <= directBytes
}

// Bytes is the total length.
func (c *Copies) Bytes() int { return c.bytes }

// Prestaged reports whether Acquire is the last to read the uploads' slices.
func (c *Copies) Prestaged() bool { return c.direct }

// InnerSignals is how many signals the op needs before its last. With any, enqueuing waits for the device.
func (c *Copies) InnerSignals() int {
	if c.window == 0 {
		return 0
	}
	return (c.bytes - 1) / c.window
}

// Acquire takes the lease, and settles which way the transfers go. A NonBlocking call fails
// with ErrBusy rather than wait for room.
func (c *Copies) Acquire(ctx context.Context, pool *Pool, blocking driver.Blocking) error {
	if c.bytes == 0 {
		return nil
	}
	err := pool.Acquire(ctx, &c.lease, c.bytes, blocking)
	if err != nil && errors.Is(err, driver.ErrOutOfMemory) {
		c.window, err = pool.acquireScarce(ctx, &c.lease, c.bytes, blocking)
		c.direct = c.direct && c.window == 0
	}
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return promise.ContextError(ctx)
		}
		return err
	}
	c.pool = pool
	if c.direct {
		c.stageUploads()
	}
	return nil
}

// stageUploads stages all that is unread, in a lease that is not a ring.
func (c *Copies) stageUploads() {
	for i := range c.transfers {
		if t := &c.transfers[i]; t.Upload && len(t.host()) > 0 {
			c.lease.Write(t.off+t.Span.Len-len(t.Host), t.Host)
			t.Host = nil
		}
	}
}

// Command returns transfer i as one command, if it can be one.
func (c *Copies) Command(i int) (_ driver.Command, ok bool) {
	t := &c.transfers[i]
	pinned := c.lease.At(t.off, t.Span.Len)
	return t.command(pinned, 0), c.direct && pinned.Len == t.Span.Len
}

func (t *Transfer) command(pinned driver.Span, from int) driver.Command {
	if t.Upload {
		return driver.Command{Dst: t.Span.Sub(from, pinned.Len), Src: pinned}
	}
	return driver.Command{Dst: pinned, Src: t.Span.Sub(from, pinned.Len)}
}

// A Line is the stream that an op's transfers go to. Its inner signals count from 0.
type Line interface {
	Queue() driver.Queue
	Signal(inner int) error
	Await(inner int) error
}

// Enqueue puts transfer i on the line, for one that is no single Command. bySubmitter says
// that the caller is the op's submitter, so that nobody can Detach meanwhile.
func (c *Copies) Enqueue(i int, line Line, bySubmitter bool) error {
	t := &c.transfers[i]
	for from := 0; from < t.Span.Len; {
		off, to := t.off+from, min(t.Span.Len, from+stagedAtOnce)
		if c.window > 0 {
			to = min(to, from+c.window-off%c.window)
			if err := c.openWindow(off/c.window, line); err != nil {
				return err
			}
		}
		enqueue := c.enqueueRange
		if t.Upload && bySubmitter {
			enqueue = c.overlapUpload
		} else if t.Upload {
			c.stageUpTo(t, to)
		}
		if err := enqueue(t, from, to, line.Queue()); err != nil {
			return err
		}
		from = to
	}
	return nil
}

func (c *Copies) enqueueRange(t *Transfer, from, to int, q driver.Queue) error {
	for from < to {
		command := t.command(c.lease.At(t.off+from, to-from), from)
		if err := command.Enqueue(q); err != nil {
			return err
		}
		from += command.Dst.Len
	}
	return nil
}

// overlapUpload enqueues each piece of a range as soon as it is staged.
func (c *Copies) overlapUpload(t *Transfer, from, to int, q driver.Queue) (err error) {
	sent := from
	c.lease.move(t.off+from, t.host()[:to-from], true, func(moved int) {
		if staged := from + moved; err == nil && (staged == to || staged-sent >= uploadPiece(t.Span.Len)) {
			err, sent = c.enqueueRange(t, sent, staged, q), staged
		}
	})
	t.Host = t.Host[to-from:]
	return err
}

// stageUpTo stages an upload up to its byte end, unless Detach has.
func (c *Copies) stageUpTo(t *Transfer, end int) {
	c.hostMu.Lock()
	defer c.hostMu.Unlock()
	if from := t.Span.Len - len(t.host()); from < end {
		c.lease.Write(t.off+from, t.Host[:end-from])
		t.Host = t.Host[end-from:]
	}
}

// openWindow moves the ring on to window w. That window shares its memory with
// w-2, whose copies must have ended and whose downloads must be taken out.
func (c *Copies) openWindow(w int, line Line) error {
	if w == c.opened {
		return nil
	}
	c.opened = w
	if err := line.Signal(w - 1); err != nil || w < 2 {
		return err
	}
	if err := line.Await(w - 2); err != nil {
		return err
	}
	c.hostMu.Lock()
	defer c.hostMu.Unlock()
	if !c.detached {
		c.copyOut((w - 1) * c.window)
	}
	return nil
}

// copyOut finishes the downloads that lie below the offset end.
func (c *Copies) copyOut(end int) {
	for i := range c.transfers {
		t := &c.transfers[i]
		from, to := max(t.off, c.copiedOut), min(t.off+t.Span.Len, end)
		if !t.Upload && from < to {
			c.lease.Read(t.host()[from-t.off:to-t.off], from)
		}
	}
	c.copiedOut = end
}

// Deliver finishes the downloads, once the op has ended.
func (c *Copies) Deliver() error {
	if c.window > 0 {
		c.hostMu.Lock()
		defer c.hostMu.Unlock()
		if c.detached {
			return context.Canceled // the downloads have gaps
		}
	}
	c.copyOut(c.bytes)
	return nil
}

// Detach lets the submitter return while the op is still being enqueued: uploads go on without
// its slices. Unless it keeps them, for a future that is still pending, downloads go nowhere.
func (c *Copies) Detach(keepDownloads bool) {
	if c.direct {
		return
	}
	c.hostMu.Lock()
	defer c.hostMu.Unlock()
	c.detached = c.detached || !keepDownloads
	switch {
	case c.pool == nil || c.ownsUploads:
	case c.window == 0:
		c.stageUploads()
	default:
		c.snapshot()
	}
	c.ownsUploads = true
}

// Release gives the lease back.
func (c *Copies) Release() {
	if !c.direct {
		c.hostMu.Lock()
		defer c.hostMu.Unlock()
	}
	if c.pool != nil {
		c.pool.Release(&c.lease)
		c.pool = nil
	}
}
