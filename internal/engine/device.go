// Package engine is the life of a submission, written once above the providers.
//
// Start with submit.go, which reads in the order in which an op goes, and submission.go, which has
// the states of a submission and makes every change of state. The stages are:
//
//	prepare  after.go     wait for futures, or find their places on the device
//	         peers.go     the same, for an op that reads another device
//	gate     gate.go      wait until the device has room; package admit decides
//	stage    submit.go    take staging and the memory of results
//	join     pick.go      choose a lane
//	         lane.go      queue on the lane, and perhaps lead a batch
//	wait     await.go     wait for the leader and the work, or give up
//	         relay.go     spare a crowd of waiters one context's channel
//	deliver  retire.go    give back the op's room, once its work is seen to have ended
//	         future.go    resolve or cancel the future of a Submit
//
// A batch is put on its stream by the lane's issuer:
//
//	issuer.go            place the batch in the device's order, and never block its leader
//	issue.go, steps.go   give the provider the ops' commands, and their other steps
//	edges.go, events.go  wait on the device for ops of other lanes
//	spoil.go             skip an op that would read what a failed op was to write
//
// Around that:
//
//	device.go, config.go, close.go  open and close a device
//	target.go, share.go             where an op goes, and on whose account
//	lanes.go, laneset.go            make lanes, and keep them for reuse
//	stream.go, adopt.go             lend a lane to the user, or put it on another library's stream
//	workload.go                     refuse, fail and probe the work, for the domain
//	stats.go, observer.go           counts and events
//	sample.go                       times some ops for the observer
//
// Locks are leaves: none is held across a provider call or user code, or while
// taking another, except where a field says so.
package engine

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/estimate"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// A Device is an open device.
type Device struct {
	ownTarget
	domain  *domain.Domain
	store   *resource.Store
	staging *staging.Pool
	cfg     Config

	// runsOnHost says that sessions' functions run in stream order, rather than while being issued.
	runsOnHost bool
	// unsettled counts such sessions in flight, and the errors of ops that nobody has received.
	// It is apart from the device, since such an error can outlive the device.
	unsettled *atomic.Int32

	gate  gate
	kinds estimate.Table

	own    []*lane // the lanes that the policy picks from
	urgent urgentLane
	lanes  laneSet
	// futures counts those that Submit has returned and that are still pending.
	futures             domain.Activities
	submissions, drafts sync.Pool
	observer            *observer
	closing             closing
	totals              totals
	picking             picking
	// doubts is for the fault probe alone.
	doubts map[*lane]doubt
}

// Open opens a provider's device.
func Open(provider driver.Provider, ordinal int, cfg Config) (*Device, error) {
	drv, err := provider.Open(ordinal, driver.Config{Callback: cfg.Callback})
	if err != nil {
		return nil, err
	}
	d := &Device{cfg: cfg, unsettled: new(atomic.Int32), doubts: map[*lane]doubt{}}
	d.self = Target{Device: d}
	d.domain = domain.New(drv, (*workload)(d), cfg.Logger)
	d.store = resource.NewStore(d.domain, cfg.MemoryLimit, cfg.Collect)
	d.staging = staging.New(cfg.StagingBytes, d.store.Pin, func(ctx context.Context, blocking driver.Blocking, pin func() error) error {
		return d.domain.Aside(ctx, blocking, true, pin, func() {})
	})
	d.store.Staging = d.staging
	d.submissions.New = func() any { return new(submission) }
	d.drafts.New = func() any { return &draft{wake: make(chan message, 1)} }
	d.closing.done = make(chan struct{})
	d.closing.abandon, d.closing.abandonWith = context.WithCancelCause(context.Background())
	d.observer = startObserver(d)
	cfg.Reactor.Acquire()
	d.domain.Arrive()

	if err := d.openLanes(); err != nil {
		return nil, errors.Join(err, d.Shutdown(context.Background()))
	}
	d.openGate()
	_, d.runsOnHost = d.own[0].stream.(driver.HostRunner)
	info, log := d.domain.Info, d.domain.Log
	d.observer.opened()
	log.Info("device opened", "name", info.Name, "lanes", len(d.own), "reason", cfg.Reason)
	if info.Callback && !cfg.Callback {
		log.Warn("completing by host callback, which is slower", "reason", info.CallbackReason)
	}
	return d, nil
}

// OrFailed returns d or, for a nil or zero Device, an empty one that has failed.
func (d *Device) OrFailed() *Device {
	if d != nil && d.domain != nil {
		return d
	}
	none := domain.None()
	return &Device{domain: none, store: resource.NewStore(none, 0, false), staging: staging.New(staging.MinBytes, nil, nil)}
}

// DeviceOf is the device that a store belongs to, or nil for a nil store.
func DeviceOf(s *resource.Store) *Device {
	if s == nil {
		return nil
	}
	w, _ := s.Domain.Work.(*workload)
	return (*Device)(w)
}

// Store is the device's resources. It accepts a nil or zero Device.
func (d *Device) Store() *resource.Store { return d.OrFailed().store }

// Domain is the device's provider and health.
func (d *Device) Domain() *domain.Domain { return d.domain }

// String is the name that opens the device.
func (d *Device) String() string { return d.domain.String() }

// Err says why the device refuses new work, or is nil.
func (d *Device) Err() error { return d.domain.Err() }

// Config is the settings in force.
func (d *Device) Config() Config { return d.cfg }

// Lanes is how many lanes the policy picks from.
func (d *Device) Lanes() int { return len(d.own) }

// NewSignal makes a signal whose futures are the device's. It accepts a nil or zero Device.
func (d *Device) NewSignal() (*resource.Signal, error) {
	d = d.OrFailed()
	return d.store.NewSignal(d.cfg.Reactor, &d.futures)
}
