package compound

import (
	"cmp"
	"context"
	"errors"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

const (
	acrossName         = "copy across"
	acrossUncapturable = "it reads another device"
)

// CopyAcross copies src, which may be another device's, to dst.
func CopyAcross(dst, src *resource.Buffer) plan.Op[plan.Void] {
	if err := plan.CheckCopy(dst, src); err != nil {
		return plan.Refused[plan.Void](acrossName, err, dst.Access(false))
	}
	if dst.Store() == src.Store() {
		return plan.Copy(dst, src)
	}
	// A module's variable counts as written by any use, and only its own device may write it.
	peer, ok := dst.Store().Domain.Driver.(driver.Peer)
	if ok && src.Span().Len > 0 && !src.Use(false).Write && peer.Reaches(dst.Span(), src.Store().Domain.Driver, src.Span()) {
		return plan.New[plan.Void](peerCopy(peer, dst, src))
	}
	return plan.New[plan.Void](hostCopy(dst, src))
}

// hostCopy downloads src to the Go heap before any part of the op is enqueued, and uploads that in the op's turn.
func hostCopy(dst, src *resource.Buffer) plan.Custom {
	return plan.Custom{
		Name: acrossName, Uncapturable: acrossUncapturable, UploadTo: dst,
		Start: func(ctx context.Context, s *resource.Store, blocking driver.Blocking) (plan.Output, error) {
			if blocking == driver.NonBlocking && (src.BeingWritten() || !deviceOf(src).Device.HasIdleLane()) {
				return nil, driver.ErrBusy
			}
			via := plan.NewSlice[byte](src.Span().Len)
			return via, untilStopped(ctx, s.Domain, func(ctx context.Context) error {
				_, err := submitBeside(ctx, src, plan.DownloadBytes(src, via.Bytes()), blocking).Await(ctx)
				return err
			})
		},
	}
}

// peerCopy is one copy on dst's device, ordered on both.
func peerCopy(peer driver.Peer, dst, src *resource.Buffer) plan.Custom {
	from, size := src.Store().Domain, src.Span().Len
	step := plan.Custom{
		Name: acrossName, Uncapturable: acrossUncapturable, Commands: 1, Kind: plan.KindOfName(acrossName, size),
		Uses: []resource.Use{dst.Use(true)}, PeerUses: []resource.Use{src.Use(false)},
		Start: func(ctx context.Context, s *resource.Store, blocking driver.Blocking) (plan.Output, error) {
			return source{from}, readySource(ctx, s.Domain, src, blocking)
		},
		Enqueue: func(c *plan.Cursor, _ plan.Output) error {
			// An error of the source's must not lose this device.
			if err := from.Failure(); err != nil {
				return domain.UserError{Err: err}
			}
			err := peer.CopyFrom(c.Stream, dst.Span(), from.Driver, src.Span())
			if errors.Is(err, driver.ErrDeviceLost) && c.Stream.Query() == nil {
				return domain.UserError{Err: from.Checked(err)}
			}
			return err
		},
	}
	step.Uploaded, step.Downloaded = plan.Crossing(dst.Span(), src.Span(), size)
	return step
}

// A source fails a copy from a device that has failed meanwhile, and so may not have written the data.
type source struct{ domain *domain.Domain }

func (s source) Value(context.Context) (any, error) { return plan.Void{}, s.domain.Failure() }
func (source) Release(bool)                         {}

// readySource does the waiting on src's device, where the Close of the copy's own can end it.
func readySource(ctx context.Context, own *domain.Domain, src *resource.Buffer, blocking driver.Blocking) error {
	res := src.Resource()
	switch {
	case res.Kind() == resource.HostBuffer:
		return awaitAccess(ctx, own, res, blocking)
	case !res.Unzeroed.Load():
		return nil
	}
	// The first op on a buffer zeroes it, which only its own device can do.
	return untilStopped(ctx, own, func(ctx context.Context) error {
		untilIssued, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer context.AfterFunc(ctx, cancel)()
		zeroing := submitBeside(untilIssued, src, plan.Named(plan.Zeroing(src.Use(false)), acrossName), blocking)
		switch {
		case !res.Unzeroed.Load():
			return nil
		case blocking == driver.NonBlocking && !zeroing.Resolved():
			return driver.ErrBusy
		}
		_, err := zeroing.Await(ctx)
		return err
	})
}

// awaitAccess waits for any Access of a host buffer to end, and refuses a caller who is inside it.
func awaitAccess(ctx context.Context, own *domain.Domain, host *resource.Resource, blocking driver.Blocking) error {
	return untilStopped(ctx, own, func(ctx context.Context) error {
		hosts := []*resource.Resource{host}
		err := resource.ShareHosts(ctx, hosts, blocking)
		if err == nil {
			resource.UnshareHosts(hosts)
		}
		return err
	})
}

// untilStopped runs waits that end with ctx, or when the device stops.
func untilStopped(ctx context.Context, d *domain.Domain, waits func(context.Context) error) error {
	var err error
	stopped := d.Block(ctx, func(ctx context.Context) error {
		err = waits(ctx)
		return ctx.Err()
	})
	return cmp.Or(stopped, err)
}
