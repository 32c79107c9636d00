package stress

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/ops"
)

var source = ops.Source{Name: "stress kernels", PTX: kernels.PTX, Go: kernels.Go}

// A rig is an open device, with what its workers share.
type rig struct {
	settings
	dev  *devctx.Device
	cuda *cudaCalls // nil on the cpu device

	delay, tally, tally2, affine, slowAffine, mix, march *ops.Kernel

	diamond diamond

	stream      *devctx.Stream
	counters    byCertainty[*counter]
	board       board
	sharedGraph *sharedGraph
	scratch     *ops.Buffer[uint32]

	ledger   ledger
	events   *atomic.Uint64
	recorded devctx.Stats // what the run's totals already hold
}

func openRig(device string, s settings) (_ *rig, err error) {
	// The observer must not reach the rig: a handle that its own device can reach
	// is never collected.
	events := new(atomic.Uint64)
	g := &rig{settings: s, events: events}
	options := s.options()
	if s.observed {
		options = append(options, devctx.WithObserver(func(devctx.Event) { events.Add(1) }))
	}
	if g.dev, err = devctx.Open(device, options...); err != nil {
		return nil, err
	}
	if err := g.load(); err != nil {
		return nil, errors.Join(err, g.dev.Close())
	}
	return g, nil
}

func (g *rig) load() error {
	module, err := ops.Load(context.Background(), g.dev, source)
	if err != nil {
		return err
	}
	for name, kernel := range map[string]**ops.Kernel{
		"delay": &g.delay, "tally": &g.tally, "tally2": &g.tally2,
		"affine": &g.affine, "slow_affine": &g.slowAffine, "mix": &g.mix, "march": &g.march,
	} {
		if *kernel, err = module.Kernel(name); err != nil {
			return err
		}
	}
	if g.dev.Supports(devctx.RawStream) {
		if g.cuda, err = findCUDACalls(); err != nil {
			return err
		}
	}
	g.diamond, err = newDiamond(g)
	return err
}

// share makes what lasts for one round.
func (g *rig) share() (err error) {
	for i := range g.counters {
		if g.counters[i], err = newCounter(g); err != nil {
			return err
		}
	}
	if g.sharedGraph, err = newSharedGraph(g); err != nil {
		return err
	}
	if g.scratch, err = ops.Alloc[uint32](g.dev, scratchLen); err != nil {
		return err
	}
	g.stream, err = g.dev.NewStream(1)
	return err
}

func (g *rig) unshare() {
	_ = g.stream.Close() // only a pinned context's Close can fail
	g.board.clear()
	g.scratch.Free()
	if g.sharedGraph != nil {
		g.sharedGraph.graph.Close()
	}
	for _, c := range g.counters {
		if c != nil {
			c.graph.Close()
		}
	}
}

// checkCounters is their last use.
func (g *rig) checkCounters() error {
	var errs []error
	for _, c := range g.counters {
		least := c.least.Load()
		got, err := c.buf.Download().Run(context.Background(), g.dev)
		g.ledger.submitted++
		g.ledger.resolved(surely, err)
		if err == nil {
			err = c.check(got, least)
		}
		errs = append(errs, err)
		c.buf.Free()
	}
	return errors.Join(errs...)
}

// checkIdle is for an open device on which every handle is freed or dropped.
func (g *rig) checkIdle() error {
	s := g.dev.Stats()
	return errors.Join(checkEmpty(s), g.ledger.check(s),
		same("modules", s.Modules, 1),
		// More would be a leak that the collector had covered up.
		same("handles freed by the collector", s.Collected, g.ledger.dropped))
}

func (g *rig) checkClosed() error {
	s := g.dev.Stats()
	return errors.Join(checkEmpty(s), g.ledger.check(s),
		same("modules after Close", s.Modules, 0), same("pinned bytes after Close", s.PinnedBytes, 0))
}

// checkObserver is for a closed device that was given no op after Close began.
func (g *rig) checkObserver() error {
	if !g.observed {
		return nil
	}
	s := g.dev.Stats()
	return same("events, observed or dropped", g.events.Load()+s.EventsDropped, s.Submitted)
}

func checkEmpty(s devctx.Stats) error {
	return errors.Join(
		same("ops in flight", s.InFlight, 0), same("ops held", s.Held, 0), same("age of the oldest record", s.OldestInFlight, 0),
		same("buffers", s.Buffers, 0), same("host buffers", s.HostBuffers, 0), same("graphs", s.Graphs, 0),
		same("device bytes", s.DeviceBytes, 0), same("host bytes", s.HostBytes, 0), same("signals", s.Signals, 0),
		same("staging bytes", s.StagingBytes, 0), same("allocations waiting", s.AllocsWaiting, 0))
}
