package engine

import (
	"context"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Target is where an op goes: Stream if it is set, else a lane that Device picks.
type Target struct {
	Device *Device
	Stream *Stream
	// Share is whose time the op takes, or nil for the device's own.
	Share *Share
}

// An AnyTarget is a Device, a Stream or a Share, or any type that is defined as one or embeds one.
type AnyTarget interface{ target() Target }

// ownTarget is embedded, because a type that is defined as another keeps only its promoted methods.
type ownTarget struct{ self Target }

func (t *ownTarget) target() Target { return t.self }

// TargetOf gives the zero Target, which refuses every op, if it meets a nil pointer.
func TargetOf(t AnyTarget) Target {
	defer func() { _ = recover() }()
	return t.target()
}

// Check says why any op that the caller submitted to t would be refused, or is nil.
func (t Target) Check(ctx context.Context) error {
	t.Device = t.Device.OrFailed()
	if err := t.Device.domain.Begin(); err != nil {
		return err
	}
	defer t.Device.domain.Active.Leave()
	return t.checkCaller(ctx, driver.MayBlock)
}

// checkCaller is Check for a device that is known to be open.
func (t Target) checkCaller(ctx context.Context, blocking driver.Blocking) error {
	switch err := t.Device.domain.MayWait(ctx); {
	case err != nil:
		return err
	case t.Share != nil && t.Share.closed.Load():
		return fmt.Errorf("the share is %w", driver.ErrClosed)
	case t.Stream == nil:
		return nil
	}
	if err := t.Stream.check(); err != nil || t.Stream.lane.adoption == nil {
		return err
	}
	return t.Stream.lane.checkAdopted(ctx, blocking)
}
