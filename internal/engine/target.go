package engine

import (
	"cmp"
	"context"
)

// A Target is where an op goes: Stream if it is set, else a lane that Device picks.
type Target struct {
	Device *Device
	Stream *Stream
}

// An AnyTarget is a Device or a Stream, or any type that is defined as one or embeds one.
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
	d := t.Device.OrFailed()
	if err := cmp.Or(d.Err(), d.domain.MayWait(ctx)); err != nil || t.Stream == nil {
		return err
	}
	return t.Stream.check()
}
