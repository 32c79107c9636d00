package engine

// An adopted stream is a lane whose commands go on another library's stream. When it is closed,
// the lane goes on with a stream of its own, behind whatever it had issued. So edges, the fault
// probe and ops that were still queued work as on any lane, and never reach the old handle.
//
// Nobody knows how much the owner has put on its stream. So any call on it may block, and an
// op's time there is only an upper bound.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// An adoption is the part of a lane that adopts streams, one after another.
type adoption struct {
	stream driver.AdoptiveStream

	// mu is held while the lane is issued to, and across the provider calls that change its handle.
	mu sync.Mutex
	// cache is what sessions keep for the adopted handle, or nil if there is no such handle.
	cache     *resource.Cache // mu
	destroyed bool            // mu
}

// AdoptStream lends a lane that issues to a native stream.
func (d *Device) AdoptStream(handle uintptr) (*Stream, error) {
	if err := d.domain.Begin(); err != nil {
		return nil, err
	}
	defer d.domain.Active.Leave()
	if _, ok := d.domain.Driver.(driver.Adopter); !ok || d.domain.Info.Features&driver.RawStream == 0 {
		return nil, fmt.Errorf("%w: %s has no native streams", errors.ErrUnsupported, d)
	}
	l, err := d.borrowLane(laneClass{adoptive: true})
	if err != nil {
		return nil, err
	}
	a := l.adoption
	a.mu.Lock()
	defer a.mu.Unlock()
	// An op that raced with the last Close may have come since the lane was seen idle.
	if err := d.domain.Call(func() error { return a.stream.Adopt(handle, l.load.Load() > 0) }); err != nil {
		d.lanes.giveBack(l) // lanes.mu is taken under a.mu
		return nil, err
	}
	a.cache = new(resource.Cache)
	return newStream(l, handle), nil
}

// checkAdopted refuses an op that the owner's capture would record rather than run.
func (l *lane) checkAdopted(ctx context.Context, blocking driver.Blocking) error {
	dom := l.dev.domain
	return dom.Aside(ctx, blocking, false, func() error { return dom.Call(l.adoption.stream.Ready) }, func() {})
}

// hold keeps the handle from changing until mu is unlocked. It reports false if it would block.
func (a *adoption) hold(blocking driver.Blocking) bool {
	if blocking == driver.NonBlocking {
		return a.mu.TryLock()
	}
	a.mu.Lock()
	return true
}

// sessionCache is for the lane's issuer.
func (l *lane) sessionCache() *resource.Cache {
	if l.adoption != nil && l.adoption.cache != nil {
		return l.adoption.cache
	}
	return &l.cache
}

// disown returns once nothing will use the adopted handle again, whatever state the device is in.
func (l *lane) disown() error {
	a, dom := l.adoption, l.dev.domain
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.destroyed {
		return nil
	}
	if l.load.Load() > 0 && dom.Failure() == nil && dom.Call(func() error { return a.stream.Disown(true) }) != nil {
		l.outwait()
	}
	err := a.stream.Disown(false)

	// What sessions kept may be tied to the handle, and may be in use until the work has ended.
	cache := a.cache
	if a.cache = nil; cache.Empty() {
		return err
	}
	if l.outwait(); l.dev.closing.abandon.Err() != nil {
		return err // the work runs on
	}
	if destroyErr := dom.GiveBack(cache.Destroy); dom.Failure() == nil {
		err = cmp.Or(err, destroyErr)
	}
	return err
}

// outwait waits for the work issued so far, with no call on a stream that may be capturing.
func (l *lane) outwait() {
	dom, issued := l.dev.domain, l.progress.seq.Load()
	if l.placed.Load() > issued {
		// Part of an op may be on the stream, with no signal behind it.
		_ = dom.GiveBack(func() error { l.sync(); return nil }) // sync deals with a failure
	}
	for pause := 10 * time.Microsecond; l.watch.Reached() < issued && dom.Failure() == nil; pause = min(2*pause, time.Millisecond) {
		time.Sleep(pause)
	}
}

// end comes before the lane is destroyed.
func (a *adoption) end() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.destroyed = true; a.cache != nil {
		err = a.cache.Destroy()
	}
	return errors.Join(err, a.stream.Disown(false))
}
