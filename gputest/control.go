package gputest

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/engine"
)

var errInjected = errors.New("injected by gputest")

// A Control steers the device that [Open] returned with it. It is safe for
// concurrent use.
type Control struct {
	engine  *engine.Device
	cpu     *cpu.Device
	faulted atomic.Bool

	mu            sync.Mutex
	releases      []func() // mu
	finished      bool     // mu; the test has ended
	opFailures    []error  // mu; oldest first
	allocRefusals int      // mu; provider calls, not allocations
	writtenInput  error    // mu; the first

	census  sync.Once
	unfreed engine.Stats // published by census
}

// Hold stops the device until release is called or the test ends. Ops are still
// accepted until their lanes are full, but none advances: only a kernel or copy
// that is already running finishes.
//
// Holds nest, and release may be called again.
func (c *Control) Hold() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.finished {
		return func() {}
	}
	release = c.cpu.Hold()
	c.releases = append(c.releases, release)
	return release
}

func (c *Control) releaseForGood() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	for _, release := range c.releases {
		release()
	}
}

// Lose loses the device, as a kernel's illegal address loses a GPU. Pending and
// later ops fail with an error that wraps [devctx.ErrDeviceLost] and cause, which
// may be nil.
func (c *Control) Lose(cause error) {
	c.faulted.Store(true)
	cause = cmp.Or(cause, errInjected)
	c.cpu.Fault(cause)
	c.engine.Domain().Lose(cause)
}

// FailNextOp fails the next op to put work on a lane, before any of it runs, with
// an error that wraps [devctx.ErrDriver] and cause, which may be nil. The device
// stays usable. Each call fails one more op.
func (c *Control) FailNextOp(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.opFailures = append(c.opFailures, fmt.Errorf("%w: %w", devctx.ErrDriver, cmp.Or(cause, errInjected)))
}

// allocTries is how often the engine asks for memory before it gives up.
const allocTries = 2

// FailNextAlloc fails the next allocation of device memory with
// [devctx.ErrOutOfMemory]. The device stays usable. Each call fails one more.
func (c *Control) FailNextAlloc() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.allocRefusals += allocTries
}

// intercept comes before each provider call, and returns the error to fail it with.
func (c *Control) intercept(call string) error {
	switch call {
	case "Stream.Launch", "Stream.Fill", "Stream.Copy", "Stream.RunHost":
		return c.takeOpFailure()
	case "Device.Alloc":
		return c.takeAllocFailure(1)
	case "Device.Recycle":
		return c.takeAllocFailure(allocTries) // it is not tried again
	case "Stream.Destroy":
		// Only Close destroys streams: after the work has drained, and before it
		// frees what the test did not.
		c.takeCensus()
	}
	return nil
}

func (c *Control) takeOpFailure() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.opFailures) > 0 {
		err, c.opFailures = c.opFailures[0], c.opFailures[1:]
	}
	return err
}

func (c *Control) takeAllocFailure(tries int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.allocRefusals < tries {
		return nil
	}
	c.allocRefusals -= tries
	return fmt.Errorf("%w: %w", devctx.ErrOutOfMemory, errInjected)
}
