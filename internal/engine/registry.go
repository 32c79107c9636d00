package engine

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A registry knows a device's resources, so that Close can free what users did
// not, and frees released ones off the releaser's goroutine.
type registry struct {
	mu        sync.Mutex
	resources map[*Resource]struct{} // mu; not yet destroyed or on their way
	dead      []*Resource            // mu; waiting for the reaper
	reaping   bool                   // mu; the reaper is running
	sealed    bool                   // mu; Close will free the rest
	emptied   bool                   // mu; it has, except those pinned
	held      holdings               // mu

	// reapMu is held while memory is being freed, for an Alloc that needs it back.
	reapMu    sync.Mutex
	survivors atomic.Int32
}

// holdings counts the resources that have references.
type holdings struct {
	count                  [events + 1]int
	deviceBytes, hostBytes int64
}

func (h *holdings) add(r *Resource, sign int) {
	h.count[r.kind] += sign
	switch r.kind {
	case deviceBuffer:
		h.deviceBytes += int64(sign * r.size)
	case hostBuffer:
		h.hostBytes += int64(sign * r.size)
	}
}

// register makes a resource with one reference. The caller is inside the gate.
func (d *Device) register(k kind, size int) (*Resource, error) {
	r := &Resource{dev: d, id: lastID.Add(1), kind: k, size: size}
	r.refs.Store(1)
	live := &d.live
	live.mu.Lock()
	defer live.mu.Unlock()
	if limit := d.cfg.MemoryLimit; k == deviceBuffer && limit > 0 && int64(size) > limit-live.held.deviceBytes {
		return nil, fmt.Errorf("%w: %d bytes asked for with %d in use, and the limit is %d",
			driver.ErrOutOfMemory, size, live.held.deviceBytes, limit)
	}
	if live.resources == nil {
		live.resources = map[*Resource]struct{}{}
	}
	live.resources[r] = struct{}{}
	live.held.add(r, +1)
	return r, nil
}

// track registers a resource that has no size, and so meets no limit.
func (d *Device) track(k kind, destroy func() error) *Resource {
	r, _ := d.register(k, 0)
	r.destroy = destroy
	return r
}

// bury follows the last release.
func (d *Device) bury(r *Resource) {
	live := &d.live
	live.mu.Lock()
	defer live.mu.Unlock()
	if _, known := live.resources[r]; !known {
		return
	}
	live.held.add(r, -1)
	// After a failure, work may still be running: only Close can know better.
	if live.sealed || d.failed() != nil {
		return
	}
	delete(live.resources, r)
	switch {
	case r.destroy == nil:
	case r.kind == hostBuffer:
		d.pinned.put(r.mem) // pinned.mu is taken under live.mu
	case r.kind == deviceBuffer || r.kind == events:
		live.dead = append(live.dead, r)
		if !live.reaping {
			live.reaping = true
			d.active.enter()
			go d.reapAll()
		}
	default:
		// These can stall behind kernels or run user code, so each goes its own way.
		d.active.enter()
		go func() {
			defer d.active.leave()
			d.logRelease(r, r.dispose())
		}()
	}
}

func (d *Device) logRelease(r *Resource, err error) {
	if err != nil && d.failed() == nil {
		d.log.Warn("cannot release", "what", r.kind.String(), "id", r.id, "error", err)
	}
}

func (d *Device) reapAll() {
	defer d.active.leave()
	for more := true; more; {
		d.reap()
		d.live.mu.Lock()
		more = len(d.live.dead) > 0
		d.live.reaping = more
		d.live.mu.Unlock()
	}
}

// reap returns once all memory released before the call has been freed.
func (d *Device) reap() {
	live := &d.live
	live.reapMu.Lock()
	defer live.reapMu.Unlock()
	live.mu.Lock()
	dead := live.dead
	live.dead = nil
	live.mu.Unlock()
	for _, r := range dead {
		d.logRelease(r, r.dispose())
	}
}

func (g *registry) seal() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.sealed = true
}

// takeUnpinned returns what Close must destroy, newest first, so that a graph
// goes before what it uses.
func (g *registry) takeUnpinned() (all []*Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held = holdings{}
	for r := range g.resources {
		if r.pins == 0 {
			all = append(all, r)
			delete(g.resources, r)
		} else {
			g.held.add(r, +1)
		}
	}
	g.emptied = true
	g.survivors.Store(int32(len(g.resources)) + 1)
	slices.SortFunc(all, func(a, b *Resource) int { return cmp.Compare(b.id, a.id) })
	return all
}

// pin keeps a retained resource in being past Close, while the host uses it.
func (r *Resource) pin() error {
	live := &r.dev.live
	live.mu.Lock()
	defer live.mu.Unlock()
	if err := r.dev.Err(); err != nil {
		return err
	}
	r.pins++
	return nil
}

func (r *Resource) unpin() {
	live := &r.dev.live
	live.mu.Lock()
	r.pins--
	last := r.pins == 0 && live.emptied
	if last {
		delete(live.resources, r)
		live.held.add(r, -1)
	}
	live.mu.Unlock()
	if last {
		r.dev.logRelease(r, r.dispose())
		r.dev.logRelease(r, r.dev.closeDriverIfUnused())
	}
}
