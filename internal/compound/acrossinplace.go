package compound

// A large copy to a device whose memory is the host's needs no room to wait in, if the read of its
// source can pause until the op's turn and then fill the destination itself. A paused read holds
// up the source's device, and the turn may even depend on that device. So the pause is bounded,
// and after it the data spills to the Go heap.

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// longestPause is about what spilling size bytes would cost, and time for goroutines to be scheduled.
func longestPause(size int) time.Duration {
	return 10*time.Millisecond + time.Duration(size)*time.Nanosecond
}

func copyInPlace(dst, src *resource.Buffer) plan.Custom {
	size := src.Span().Len
	return plan.Custom{
		Uses: []resource.Use{dst.Use(true)}, Commands: 1, Kind: plan.KindOfName(acrossName, size), Uploaded: size, Waits: true,
		Start: func(ctx context.Context, s *resource.Store, mayWait bool) (plan.Output, error) {
			if err := checkCaller(ctx, s.Domain, src, mayWait); err != nil {
				return nil, err
			}
			r := beginRead(ctx, src, mayWait)
			err := blocking(ctx, s.Domain, r.awaitPause)
			if err != nil {
				r.cancel()
			}
			return r, err
		},
		Enqueue: func(c *plan.Cursor, out plan.Output) error {
			r := out.(*pausingRead)
			if err := c.Stream.(driver.HostRunner).RunHost(func() bool { return r.finishInto(dst.Span().Bytes()) }); err != nil {
				return err
			}
			// Submit may return only when the source has been read.
			return r.awaitEnd(c.Store.Domain)
		},
	}
}

// checkCaller refuses a caller whom the read would wait for, which the read's own goroutine cannot tell.
func checkCaller(ctx context.Context, own *domain.Domain, src *resource.Buffer, mayWait bool) error {
	if err := src.Store().Domain.MayWait(ctx); err != nil || src.Resource().Kind() != resource.HostBuffer {
		return err
	}
	return awaitAccess(ctx, own, src.Resource(), mayWait)
}

// A pausingRead is an op on src's device, which asks where to write only once it has data.
type pausingRead struct {
	src      *resource.Buffer
	mayPause bool

	cancel    context.CancelFunc
	cancelled <-chan struct{}
	paused    chan struct{}
	place     chan []byte
	ended     chan struct{}

	// These may be read once ended is closed, and spilt only if there is no error.
	err   error
	spilt []byte
}

func beginRead(ctx context.Context, src *resource.Buffer, mayWait bool) *pausingRead {
	// An op that has its place runs to its end, whatever becomes of its context.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r := &pausingRead{
		src: src, mayPause: mayWait, cancel: cancel, cancelled: ctx.Done(),
		paused: make(chan struct{}), place: make(chan []byte), ended: make(chan struct{}),
	}
	go func() {
		defer close(r.ended)
		if engine.DeviceOf(src.Store()).RunsOnHost() {
			r.err = readOnHost(ctx, src, mayWait, func(data []byte) error {
				copy(r.Bytes(), data)
				return nil
			})
		} else {
			r.err = errOf(runBeside(ctx, src, plan.DownloadLate(src, r), mayWait))
		}
	}()
	return r
}

// Bytes is the pause. It is called at most once, and is nil if nobody wants the data.
func (r *pausingRead) Bytes() []byte {
	size := r.src.Span().Len
	if r.mayPause {
		close(r.paused)
		select {
		case place := <-r.place:
			return place
		case <-time.After(longestPause(size)):
		case <-r.src.Store().Domain.Done():
		case <-r.cancelled:
			return nil
		}
	}
	r.spilt = make([]byte, size)
	return r.spilt
}

// awaitPause waits until the read needs nothing more of other work on src's device.
func (r *pausingRead) awaitPause(ctx context.Context) error {
	select {
	case <-r.paused:
		return nil
	case <-r.ended:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitEnd gives the read up if the destination's device has failed.
func (r *pausingRead) awaitEnd(own *domain.Domain) error {
	select {
	case <-r.ended:
	case <-own.Done():
	}
	if err := own.Failure(); err != nil {
		r.cancel()
		return err
	}
	if <-r.ended; r.err != nil {
		return domain.UserError{Err: r.err}
	}
	return nil
}

// finishInto is the op's turn. It reports whether place has all the data.
func (r *pausingRead) finishInto(place []byte) bool {
	select {
	case r.place <- place:
		<-r.ended
	case <-r.ended:
	}
	if r.err == nil {
		copy(place, r.spilt)
	}
	return r.err == nil
}

func (*pausingRead) Value(context.Context) (any, error) { return plan.Void{}, nil }
func (r *pausingRead) Release(bool)                     { r.cancel() }
