package engine

import (
	"fmt"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type kind uint8

const (
	deviceBuffer kind = iota
	hostBuffer
	importedBuffer
	module
	graph
	capturePool
	events
)

func (k kind) String() string {
	return [...]string{"buffer", "host buffer", "imported buffer", "module", "graph", "capture pool", "event"}[k]
}

// A Resource is something on a device with a counted lifetime. Handles, records
// and graphs hold the references. As a record holds its own until its work has
// ended, the last release finds the resource idle.
type Resource struct {
	dev  *Device
	id   uint64
	kind kind
	mem  *driver.Memory // nil unless it is a buffer of at least one byte
	size int
	host *hostLock // of a host buffer
	// destroy runs with the device current, after the last release or at Close.
	destroy func() error

	_    cacheLine
	refs atomic.Int64
	_    cacheLine

	// unzeroed is cleared by the first op to use the buffer, which zeroes it on
	// its own lane. So Alloc waits for no stream, and no op waits for Alloc.
	unzeroed  atomic.Bool
	stalling  atomic.Int32 // its users among dev.stalling
	streaming atomic.Pointer[chan struct{}]
	order     orderState
	pins      int // dev.live.mu; uses by the host, which outlive even Close
}

// buried is refs after the last release: so far below zero that no number of
// failed retains brings it back.
const buried = math.MinInt64 / 2

// retain fails once the last reference has gone. It is one add, not a loop of
// swaps, because every launch from every core retains its module.
func (r *Resource) retain() bool { return r.refs.Add(1) > 0 }

// release never blocks and makes no provider call. A retain that comes between
// the add and the swap wins, and its own release buries the resource.
func (r *Resource) release() {
	if r.refs.Add(-1) == 0 && r.refs.CompareAndSwap(0, buried) {
		r.dev.bury(r)
	}
}

func (r *Resource) dispose() error {
	if r.destroy == nil {
		return nil
	}
	return r.dev.release(r.destroy)
}

func (r *Resource) freedError() error { return fmt.Errorf("%s %d %w", r.kind, r.id, driver.ErrFreed) }

func (r *Resource) foreignTo(d *Device) error {
	return fmt.Errorf("%s %d %w: it is of %s (domain %d), not %s (domain %d)",
		r.kind, r.id, driver.ErrForeign, r.dev, r.dev.domain, d, d.domain)
}

// A Handle is the user's reference to a resource. It lives inside the value that
// the user holds; ref is apart from it so that a cleanup can outlive that value.
type Handle struct {
	ref     *reference
	cleanup runtime.Cleanup
}

type reference struct {
	res     *Resource
	dropped atomic.Bool
}

// adopt makes h the owner of one reference to res.
func (h *Handle) adopt(res *Resource) {
	h.ref = &reference{res: res}
	// Unloading a module stalls the GPU, which the collector must not set off.
	if res.kind != module && !res.dev.cfg.Isolated {
		h.cleanup = runtime.AddCleanup(h, (*reference).collect, h.ref)
	}
}

func (r *reference) collect() {
	if !r.dropped.Swap(true) {
		if r.res.dev.Err() == nil {
			r.res.dev.totals.collected.Add(1)
		}
		r.res.release()
	}
}

func (h *Handle) drop() {
	if h.ref != nil && !h.ref.dropped.Swap(true) {
		h.cleanup.Stop()
		h.ref.res.release()
	}
}

var errNoHandle = fmt.Errorf("%w: nil or zero-valued handle", driver.ErrInvalid)

func (h *Handle) check() error {
	switch {
	case h.ref == nil:
		return errNoHandle
	case h.ref.dropped.Load():
		return h.ref.res.freedError()
	}
	return nil
}

// share takes another reference to h's resource.
func (h *Handle) share() (*Resource, error) {
	if err := h.check(); err != nil {
		return nil, err
	}
	res := h.ref.res
	if err := res.dev.Err(); err != nil {
		return nil, err
	}
	if !res.retain() {
		return nil, res.freedError()
	}
	runtime.KeepAlive(h)
	return res, nil
}

func (h *Handle) use(write bool) use { return use{res: h.ref.res, handle: h, write: write} }
