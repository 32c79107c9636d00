package cuda

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/cu"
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
	pools := &poolHeap{api: g.api, ordinal: g.info.Ordinal, stream: s, made: []cu.Pool{pool}, byTier: [tiers]cu.Pool{pool}}
	// Unmapping is only known not to wait for kernels with Linux's own driver.
	if !g.canMap || g.batches {
		return pools, nil
	}
	if size, err := g.api.PageSize(g.info.Ordinal); err != nil || size != pageBytes {
		return pools, nil
	}
	return &mappingHeap{poolHeap: pools}, nil
}

// A pool takes memory from the system in pieces of 32 MiB, and cannot give back one that holds any
// buffer. So that small, lasting buffers do not pin the pieces that large ones leave, each tier
// of sizes has its own pool. tierLimits is the largest size of each tier but the last.
var tierLimits = [tiers - 1]int{64 << 10, leastMapped, mostMapped}

const (
	tiers     = 4
	pageBytes = 2 << 20
	// Buffers between these sizes are numerous enough to fill a GPU, and yet share a pool's pieces.
	// Larger ones waste little of theirs, and have no spares in front of the heap to hide its cost.
	leastMapped, mostMapped = pageBytes / 2, 64 << 20
)

// A mappingHeap gives buffers of middling size their own pages, as cuMemAlloc does, so that any
// which is freed can go back to the system. Mapping takes ten times as long as a pool does.
type mappingHeap struct {
	*poolHeap
	mappedBytes atomic.Int64
}

// mappedSize is 0 for a size that is left to the pools.
func mappedSize(size int) int {
	if size <= leastMapped || size > mostMapped {
		return 0
	}
	return (size + pageBytes - 1) / pageBytes * pageBytes
}

func (h *mappingHeap) alloc(size int) (uintptr, error) {
	mapped := mappedSize(size)
	if mapped == 0 {
		return h.poolHeap.alloc(size)
	}
	addr, err := h.api.Map(h.ordinal, mapped)
	if err == nil {
		h.mappedBytes.Add(int64(mapped))
	}
	return addr, err
}

func (h *mappingHeap) free(addr uintptr, size int) error {
	mapped := mappedSize(size)
	if mapped == 0 {
		return h.poolHeap.free(addr, size)
	}
	h.mappedBytes.Add(-int64(mapped))
	return h.api.Unmap(addr, mapped)
}

func (h *mappingHeap) reserved() (int64, error) {
	pooled, err := h.poolHeap.reserved()
	return pooled + h.mappedBytes.Load(), err
}

// A poolHeap orders its allocations and frees on a stream that carries no work.
// Waiting for that stream makes memory usable on every other, and waits for no kernel.
type poolHeap struct {
	api     *cu.API
	ordinal int
	stream  cu.Stream

	mu     sync.Mutex     // held across making a pool
	made   []cu.Pool      // mu
	byTier [tiers]cu.Pool // mu; 0 until the tier is first used
}

func (h *poolHeap) poolFor(size int) cu.Pool {
	tier, _ := slices.BinarySearch(tierLimits[:], size)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byTier[tier] == 0 {
		pool, err := h.api.NewPool(h.ordinal)
		if err != nil {
			return h.byTier[0] // it serves as well, and reports a fault too
		}
		h.made, h.byTier[tier] = append(h.made, pool), pool
	}
	return h.byTier[tier]
}

func (h *poolHeap) eachPool(call func(cu.Pool) error) (err error) {
	h.mu.Lock()
	pools := h.made
	h.mu.Unlock()
	for _, pool := range pools {
		err = errors.Join(err, call(pool))
	}
	return err
}

func (h *poolHeap) alloc(size int) (uintptr, error) {
	pool := h.poolFor(size)
	addr, err := h.api.AllocAsync(h.stream, pool, size)
	if err != nil {
		// The pool may keep what it took on the way, and nobody would know of that spare.
		_ = h.api.TrimPool(pool) // the first error is the cause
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
	return h.eachPool(h.api.TrimPool)
}

func (h *poolHeap) reserved() (total int64, _ error) {
	err := h.eachPool(func(pool cu.Pool) error {
		bytes, err := h.api.PoolReserved(pool)
		total += bytes
		return err
	})
	return total, err
}

func (h *poolHeap) close() error {
	return errors.Join(h.api.Sync(h.stream), h.eachPool(h.api.DestroyPool), h.api.DestroyStream(h.stream))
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
