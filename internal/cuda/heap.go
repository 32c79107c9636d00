package cuda

import (
	"errors"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A heap is where a device's memory comes from.
type heap interface {
	alloc(size int) (uintptr, error)
	free(addr uintptr, size int) error
	trim() error
	reserved() (int64, error)
	close() error
}

func newHeap(g *gpu) (heap, error) {
	if !g.hasPools {
		return &plainHeap{api: g.api}, nil
	}
	pool, err := g.api.NewPool(g.info.Ordinal)
	if isLost(err) {
		return nil, err
	}
	if err != nil {
		// Pools need more address space than some sandboxes allow.
		return &plainHeap{api: g.api}, nil
	}
	s, err := g.api.NewStream(0)
	if err != nil {
		_ = g.api.DestroyPool(pool) // the first error is the cause
		return nil, err
	}
	return &poolHeap{g.api, pool, s}, nil
}

// A poolHeap orders its allocations and frees on a stream that carries no work.
// Waiting for that stream makes memory usable on every other, and waits for no kernel.
type poolHeap struct {
	api    *cu.API
	pool   cu.Pool
	stream cu.Stream
}

func (h *poolHeap) alloc(size int) (uintptr, error) {
	addr, err := h.api.AllocAsync(h.stream, h.pool, size)
	if errors.Is(err, driver.ErrOutOfMemory) {
		// The pool's spare memory may be in pieces too small to use.
		if err = h.trim(); err == nil {
			addr, err = h.api.AllocAsync(h.stream, h.pool, size)
		}
	}
	if err != nil {
		return 0, err
	}
	if err := h.api.Sync(h.stream); err != nil {
		_ = h.free(addr, size) // the first error is the cause
		return 0, err
	}
	return addr, nil
}

func (h *poolHeap) free(addr uintptr, _ int) error { return h.api.FreeAsync(h.stream, addr) }

func (h *poolHeap) trim() error {
	// The pool counts memory as in use until the host has seen its free end.
	if err := h.api.Sync(h.stream); err != nil {
		return err
	}
	return h.api.TrimPool(h.pool)
}

func (h *poolHeap) reserved() (int64, error) { return h.api.PoolReserved(h.pool) }

func (h *poolHeap) close() error {
	return errors.Join(h.api.Sync(h.stream), h.api.DestroyPool(h.pool), h.api.DestroyStream(h.stream))
}

// A plainHeap serves a GPU without pools. Its frees wait for running kernels.
type plainHeap struct {
	api  *cu.API
	held atomic.Int64
}

func (h *plainHeap) alloc(size int) (uintptr, error) {
	addr, err := h.api.Alloc(size)
	if err == nil {
		h.held.Add(int64(size))
	}
	return addr, err
}

func (h *plainHeap) free(addr uintptr, size int) error {
	h.held.Add(-int64(size))
	return h.api.Free(addr)
}

func (h *plainHeap) trim() error              { return nil }
func (h *plainHeap) reserved() (int64, error) { return h.held.Load(), nil }
func (h *plainHeap) close() error             { return nil }
