package graph

import (
	"fmt"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/capture"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/ops"
)

// A Pool holds what graphs need but cannot see, such as a workspace that a library
// was given earlier. It lives until its owner and every graph captured with it have
// let go, and is safe for concurrent use.
type Pool capture.Pool

// NewPool makes an empty pool.
func NewPool(dev *devctx.Device) (*Pool, error) {
	p, err := capture.NewPool((*engine.Device)(dev).Store())
	return (*Pool)(p), poolError(err)
}

func (p *Pool) core() *capture.Pool { return (*capture.Pool)(p) }

// Capture is like [Capture] on the pool's device, and the graph keeps the pool alive.
func (p *Pool) Capture(op ops.Step) (*Graph, error) {
	return record(engine.DeviceOf(p.core().Store()), op, p.core())
}

// Hold keeps m alive until the pool ends. From now on, a Replay of any of the pool's graphs counts
// as writing m, so graphs that share a workspace take turns. Hold [ops.In] of what they only read.
func (p *Pool) Hold(m ops.Memory) error {
	marked, _ := m.(ops.Access)
	return poolError(p.core().Hold(resource.Access(ops.In(m)).Buffer(), !resource.Access(marked).ReadOnly()))
}

// HoldFunc has release called, with the device current, when the pool ends.
func (p *Pool) HoldFunc(release func()) error { return poolError(p.core().HoldFunc(release)) }

// Len is how many things the pool holds; 0 once it has ended.
func (p *Pool) Len() int { return p.core().Len() }

// Seal makes further holds and captures fail with [devctx.ErrClosed].
func (p *Pool) Seal() { p.core().Seal() }

// Close lets go of the owner's share: holds and captures then fail with
// [ops.ErrFreed]. It never blocks, and may be called again.
func (p *Pool) Close() { p.core().Close() }

func poolError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("capture pool: %w", err)
}
