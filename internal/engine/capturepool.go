package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// A Pool is a handle to things that must live as long as some graphs do. Its
// methods accept a nil or zero Pool.
type Pool struct {
	handle Handle
	body   *poolBody
}

type poolBody struct {
	mu       sync.Mutex
	releases []func() // mu
	sealed   bool     // mu
}

// NewPool makes an empty pool.
func (d *Device) NewPool() (*Pool, error) {
	if err := d.begin(); err != nil {
		return nil, err
	}
	defer d.active.leave()
	p := &Pool{body: new(poolBody)}
	p.handle.adopt(d.track(capturePool, p.body.destroy))
	return p, nil
}

func (b *poolBody) destroy() error {
	b.mu.Lock()
	releases := b.releases
	b.releases, b.sealed = nil, true
	b.mu.Unlock()
	var errs []error
	for _, release := range slices.Backward(releases) {
		errs = append(errs, promise.Guard(func() error { release(); return nil }))
	}
	return errors.Join(errs...)
}

// open takes a reference to a pool that is not sealed, and adds release if set.
func (p *Pool) open(release func()) (*Resource, error) {
	if p == nil {
		return nil, errNoHandle
	}
	res, err := p.handle.share()
	if err != nil {
		return nil, err
	}
	p.body.mu.Lock()
	sealed := p.body.sealed
	if !sealed && release != nil {
		p.body.releases = append(p.body.releases, release)
	}
	p.body.mu.Unlock()
	if sealed {
		res.release()
		return nil, fmt.Errorf("the capture pool is sealed: %w", driver.ErrClosed)
	}
	return res, nil
}

// Device is the pool's domain.
func (p *Pool) Device() *Device {
	if p == nil || p.handle.ref == nil {
		return nil
	}
	return p.handle.ref.res.dev
}

// HoldFunc has release called when the pool ends.
func (p *Pool) HoldFunc(release func()) error {
	if release == nil {
		return errNoFunction
	}
	res, err := p.open(release)
	if err == nil {
		res.release()
	}
	return err
}

// Hold keeps a buffer alive until the pool ends.
func (p *Pool) Hold(b *Buffer) error {
	if err := b.exists(); err != nil {
		return err
	}
	res, err := b.handle.share()
	if err != nil {
		return err
	}
	if d := p.Device(); d != nil && d != res.dev {
		err = res.foreignTo(d)
	} else {
		err = p.HoldFunc(res.release)
	}
	if err != nil {
		res.release()
	}
	return err
}

// Len is how many things the pool holds.
func (p *Pool) Len() int {
	if p == nil || p.body == nil {
		return 0
	}
	p.body.mu.Lock()
	defer p.body.mu.Unlock()
	return len(p.body.releases)
}

// Seal refuses further holds and captures.
func (p *Pool) Seal() {
	if p != nil && p.body != nil {
		p.body.mu.Lock()
		defer p.body.mu.Unlock()
		p.body.sealed = true
	}
}

// Close drops the handle's reference.
func (p *Pool) Close() {
	if p != nil {
		p.handle.drop()
	}
}
