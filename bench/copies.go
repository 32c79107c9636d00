package bench

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/ops"
)

// A copier is one side's way to move a buffer of host memory to the device and back.
type copier struct {
	up, down side
	// access reaches the host memory.
	access func(func([]byte) error) error
}

func direct(host []byte) func(func([]byte) error) error {
	return func(fn func([]byte) error) error { return fn(host) }
}

// verify sends data on a round trip. That touches every page, and leaves data on
// both the host and the device.
func (c copier) verify(data []byte) error {
	if err := c.access(func(host []byte) error { copy(host, data); return nil }); err != nil {
		return err
	}
	if _, err := c.up(); err != nil {
		return err
	}
	if err := c.access(func(host []byte) error { clear(host); return nil }); err != nil {
		return err
	}
	if _, err := c.down(); err != nil {
		return err
	}
	return c.access(func(host []byte) error {
		if !bytes.Equal(host, data) {
			return fmt.Errorf("%w: a copy to the device and back changed the data", errWrongResult)
		}
		return nil
	})
}

func (r *rig) copyQuota() quota { return quota{count: r.count(3)} }

// compareCopies reports both directions. baseline is zero if the device has none.
func (r *rig) compareCopies(upKey, downKey string, library, baseline copier) error {
	data := make([]byte, r.copyBytes)
	if _, err := rand.NewChaCha8([32]byte{}).Read(data); err != nil {
		return err
	}
	if err := library.verify(data); err != nil {
		return err
	}
	if baseline.up != nil {
		if err := baseline.verify(data); err != nil {
			return fmt.Errorf("baseline: %w", err)
		}
	}
	rate := func(microseconds float64) float64 { return float64(r.copyBytes) / microseconds / 1e3 }
	if err := r.compare(upKey, gigabytes, r.rounds, library.up.mapped(rate), baseline.up.mapped(rate)); err != nil {
		return err
	}
	return r.compare(downKey, gigabytes, r.rounds, library.down.mapped(rate), baseline.down.mapped(rate))
}

func (r *rig) sliceCopies() error {
	buffer, err := ops.Alloc[byte](r.dev, r.copyBytes)
	if err != nil {
		return err
	}
	defer buffer.Free()
	// Both sides use one slice, so that neither has better pages.
	q, host := r.copyQuota(), make([]byte, r.copyBytes)
	library := copier{q.timing(r.running(buffer.Upload(host))), q.timing(r.running(buffer.DownloadTo(host))), direct(host)}
	compare := func(baseline copier) error {
		return r.compareCopies("upload_slice", "download_slice", library, baseline)
	}

	g := r.raw
	if g == nil {
		return compare(copier{})
	}
	return g.withMemory(r.copyBytes, func(onDevice uintptr) error {
		return compare(copier{
			up: g.timing(q, func(cu.Stream) error {
				// The end of the copy is still on the legacy stream when the call returns.
				return errors.Join(g.UploadPageable(onDevice, host), g.Sync(0))
			}),
			down:   g.timing(q, func(cu.Stream) error { return g.DownloadPageable(host, onDevice) }),
			access: direct(host),
		})
	})
}

// pinnedCopies gives copy_pinned the worse of the two directions.
func (r *rig) pinnedCopies() error {
	const upKey, downKey = "copy_pinned_up", "copy_pinned_down"
	buffer, err := ops.Alloc[byte](r.dev, r.copyBytes)
	if err != nil {
		return err
	}
	defer buffer.Free()
	pinned, err := ops.AllocHost[byte](r.dev, r.copyBytes)
	if err != nil {
		return err
	}
	defer pinned.Free()
	q := r.copyQuota()
	library := copier{
		up:     q.timing(r.running(ops.Copy(buffer, pinned))),
		down:   q.timing(r.running(ops.Copy(pinned, buffer))),
		access: func(fn func([]byte) error) error { return pinned.Access(r.ctx, fn) },
	}

	g := r.raw
	if g == nil {
		return r.compareCopies(upKey, downKey, library, copier{})
	}
	err = g.withMemory(r.copyBytes, func(onDevice uintptr) error {
		return g.withPinned(r.copyBytes, func(host []byte, onHost uintptr) error {
			return r.compareCopies(upKey, downKey, library, copier{
				up:     g.timing(q, func(s cu.Stream) error { return g.Copy(s, onDevice, onHost, len(host)) }),
				down:   g.timing(q, func(s cu.Stream) error { return g.Copy(s, onHost, onDevice, len(host)) }),
				access: direct(host),
			})
		})
	})
	if err == nil {
		r.report.addValue("copy_pinned", min(r.report.Results[upKey], r.report.Results[downKey]))
	}
	return err
}

// withMemory and withPinned call fn on an ordinary goroutine, as it measures the library too.
func (g *rawGPU) withMemory(size int, fn func(addr uintptr) error) error {
	return g.onThread(func() error {
		addr, err := g.Alloc(size)
		if err != nil {
			return err
		}
		return errors.Join(onGoroutine(func() error { return fn(addr) }), g.Free(addr))
	})
}

func (g *rawGPU) withPinned(size int, fn func(host []byte, addr uintptr) error) error {
	return g.onThread(func() error {
		host, addr, err := g.AllocHost(size)
		if err != nil {
			return err
		}
		return errors.Join(onGoroutine(func() error { return fn(host, addr) }), g.FreeHost(host))
	})
}
