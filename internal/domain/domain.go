// Package domain is what every part of an open device shares: its provider, how a
// thread is bound to it, the count of activities that Close waits for, and its failure.
package domain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Workload is the ops of a domain, as failure and the fault probe see them.
type Workload interface {
	// Refuse fails the ops that wait to be admitted, and all later ones.
	Refuse(err error)
	// Fail also fails the ops in flight.
	Fail()
	// Probe asks the driver about overdue work, and reports whether any work is in flight.
	Probe() (busy bool)
	// Suspects names the ops in flight: each lane's oldest, and the others.
	Suspects() (oldest, others []string)
}

// A Domain is one open device. What is allocated in one is refused by any other.
type Domain struct {
	Driver driver.Device
	Info   driver.Info
	// ID is unique in the process.
	ID   uint64
	Log  *slog.Logger
	Work Workload
	// Traffic is nil if the provider never blocks.
	Traffic *driver.Traffic

	gpu     *gpu
	probing probeGuard
	// stop ends when the device is closed or lost, with the reason as its cause.
	stop     context.Context
	stopWith context.CancelCauseFunc
	// failure is set once work in flight will not be seen to end.
	failure  atomic.Pointer[error]
	sessions threadSet
	cleanups threadSet
	aside    sync.Mutex // held across the calls of Aside that may block
	// quickCalls bounds the other calls of Aside that are in the driver at once.
	quickCalls chan struct{}

	_ [64]byte
	// Active counts what Close must wait for.
	Active Activities
	_      [64]byte
}

var lastID atomic.Uint64

// New makes the domain of a provider's device, whose owner then calls Arrive. logger may be nil.
func New(drv driver.Device, work Workload, logger *slog.Logger) *Domain {
	d := &Domain{Driver: drv, Info: drv.Info(), ID: lastID.Add(1), Work: work, Log: slog.New(slog.DiscardHandler)}
	d.quickCalls = make(chan struct{}, 4)
	if c, ok := drv.(driver.Contended); ok {
		d.Traffic = c.Traffic()
	}
	if logger != nil {
		d.Log = logger.With("device", d.String())
	}
	d.stop, d.stopWith = context.WithCancelCause(context.Background())
	return d
}

// ErrNoDevice is the error of a nil or zero device.
var ErrNoDevice = fmt.Errorf("%w: no device; get one from devctx.Open", driver.ErrInvalid)

// None makes the domain of a nil or zero device, which has failed with ErrNoDevice.
func None() *Domain {
	d := new(Domain)
	d.stop, d.stopWith = context.WithCancelCause(context.Background())
	d.stopWith(ErrNoDevice)
	d.failure.Store(&ErrNoDevice)
	return d
}

// String is the name that opens the device.
func (d *Domain) String() string {
	if d.Driver == nil {
		return "no device"
	}
	return fmt.Sprintf("%s:%d", d.Info.Provider, d.Info.Ordinal)
}

// Require refuses what the device lacks.
func (d *Domain) Require(f driver.Feature, what string) error {
	if d.Info.Features&f != f {
		return fmt.Errorf("%w: %s has no %s", errors.ErrUnsupported, d, what)
	}
	return nil
}

// Begin counts an activity on an open device. Active.Leave ends it.
func (d *Domain) Begin() error {
	// Refused callers are not counted as activities, or enough of them would starve Close.
	if err := d.Err(); err != nil {
		return err
	}
	d.Active.Enter()
	if err := d.Err(); err != nil {
		d.Active.Leave()
		return err
	}
	return nil
}

// Bind makes the device current on a locked thread, until Unbind.
func (d *Domain) Bind() (previous driver.Thread, err error) {
	runtime.LockOSThread()
	if previous, err = d.Driver.Enter(); err != nil {
		runtime.UnlockOSThread()
		return 0, d.Checked(err)
	}
	return previous, nil
}

// Unbind undoes Bind.
func (d *Domain) Unbind(previous driver.Thread) {
	d.Driver.Leave(previous)
	runtime.UnlockOSThread()
}

// Call runs provider calls with the device current.
func (d *Domain) Call(calls func() error) error {
	previous, err := d.Bind()
	if err != nil {
		return err
	}
	defer d.Unbind(previous)
	return d.Checked(calls())
}

// Do is Call for an open device, which stays open meanwhile.
func (d *Domain) Do(calls func() error) error {
	if err := d.Begin(); err != nil {
		return err
	}
	defer d.Active.Leave()
	return d.Call(calls)
}

// GiveBack is Call for freeing things, which is tried even if the device cannot be made current.
func (d *Domain) GiveBack(calls func() error) error {
	previous, err := d.Bind()
	if err != nil {
		// Nobody will free this later, so the device gets a second chance.
		var again error
		if previous, again = d.Bind(); again != nil {
			return errors.Join(err, d.Checked(calls()))
		}
	}
	defer d.Unbind(previous)
	return errors.Join(err, d.Checked(calls()))
}
