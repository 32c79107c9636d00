package gputest

import (
	"slices"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/faulty"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

// Open opens a cpu device that shares nothing with any other, or fails the test.
//
// When the test ends, held work is released and the device is closed. Buffers,
// host buffers, signals and graphs that are unfreed when it closes fail the test,
// also if the test closed it. The garbage collector frees none of them, so a leak
// always shows. Modules and streams may be left open. A device that was lost, or
// whose Shutdown gave up, stops releasing things and so is not checked.
//
// A kernel that changes an argument marked with ops.In, or a View, fails the test too: other
// ops may read that memory at the same time.
//
// The device ignores the environment. It completes by callback and never spins,
// whatever the options say, and package reactor does not count its work.
func Open(t testing.TB, options ...devctx.Option) (*devctx.Device, *Control) {
	t.Helper()
	c, err := open(options)
	if err != nil {
		t.Fatalf("gputest: %v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		if err := c.finish(); err != nil {
			t.Errorf("gputest: %v", err)
		}
	})
	return (*devctx.Device)(c.engine), c
}

func open(options []devctx.Option) (*Control, error) {
	// Polling would never let a bubble settle. These are also the two settings
	// that Configure would otherwise take from the environment.
	neverPoll := []devctx.Option{devctx.WithSpinBudget(0), devctx.WithCompletion(devctx.Callback)}
	cfg, err := engine.Configure(slices.Concat(options, neverPoll))
	if err != nil {
		return nil, err
	}
	// A bubble forbids goroutines from outside it: the shared reactor's and the collector's.
	cfg.Reactor, cfg.Collect, cfg.Reason = reactor.NewForBubble(), false, "opened by gputest"

	c := new(Control)
	c.engine, err = engine.Open(faulty.Wrap(provider{control: c}, c.intercept), 0, cfg)
	return c, err
}

// provider tells a Control of the cpu device, which the wrapper around it hides.
type provider struct {
	cpu.Provider
	control *Control
}

func (p provider) Open(ordinal int, cfg driver.Config) (driver.Device, error) {
	dev, err := p.Provider.Open(ordinal, cfg)
	if err != nil {
		return nil, err
	}
	p.control.cpu = dev.(*cpu.Device)
	p.control.cpu.WatchInputs(p.control.noteWrittenInput)
	return dev, nil
}
