package domain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/spoil"
)

// Done is closed once the device refuses new work.
func (d *Domain) Done() <-chan struct{} { return d.stop.Done() }

// Err says why Done is closed. A loss outranks a Close.
func (d *Domain) Err() error {
	if d.stop.Err() == nil {
		return nil
	}
	if err := d.Failure(); err != nil {
		return err
	}
	return context.Cause(d.stop)
}

// Failure is why work in flight will not be seen to end, or nil.
func (d *Domain) Failure() error {
	if err := d.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Stop refuses new work with err.
func (d *Domain) Stop(err error) {
	d.stopWith(err)
	d.Work.Refuse(err)
}

// Fail is Stop that also fails the work in flight. The first failure stands.
func (d *Domain) Fail(err error) {
	if d.failure.CompareAndSwap(nil, &err) {
		d.Stop(err)
		d.Work.Fail()
	}
}

// A UserError comes from the user's code, and so says nothing of this device.
type UserError struct{ Err error }

func (e UserError) Error() string { return e.Err.Error() }
func (e UserError) Unwrap() error { return e.Err }

// Checked must see every provider error, since any call can report an earlier fault.
func (d *Domain) Checked(err error) error {
	if err == nil || !errors.Is(err, driver.ErrDeviceLost) {
		return err
	}
	if _, isUsers := errors.AsType[UserError](err); isUsers {
		return err
	}
	d.Lose(err)
	return d.Failure()
}

// Lose fails every pending and later op of every domain on the GPU.
func (d *Domain) Lose(cause error) {
	if d.Failure() != nil {
		return
	}
	if !errors.Is(cause, driver.ErrDeviceLost) {
		cause = fmt.Errorf("%w: %w", driver.ErrDeviceLost, cause)
	}
	siblings := *d.gpu.domains.Load()
	// The first to notice names the suspects; by the second, some are gone.
	loss := fmt.Errorf("%s (in flight: %s): %w", d, suspects(siblings), cause)
	d.gpu.lost.CompareAndSwap(nil, new(error(spoil.NewCause("", loss, nil))))
	err := *d.gpu.lost.Load()
	d.Fail(err)
	for _, sibling := range siblings {
		sibling.Fail(err)
	}
	d.Log.Error("device lost", "error", err)
}

const maxSuspects = 8

// suspects names the ops in flight. Each lane's oldest is the likeliest, so those come first.
func suspects(domains []*Domain) string {
	var oldest, others []string
	for _, d := range domains {
		first, rest := d.Work.Suspects()
		oldest, others = append(oldest, first...), append(others, rest...)
	}
	var names []string
	for i, name := range append(oldest, others...) {
		if len(names) >= maxSuspects && i >= len(oldest) {
			names = append(names, "…")
			break
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "nothing"
	}
	return strings.Join(names, "; ")
}
