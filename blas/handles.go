package blas

// A cuBLAS handle takes up to 64 MiB, so a GPU has only a few, and a product borrows one just
// while it is being enqueued. What is enqueued points not to the handle's workspace, where kernels
// keep partial sums, but to one that was set for the call.
//
// Two products that may run at once must not share a workspace. A lane runs one product at a time,
// so those in flight on it share one, which is a buffer of the device and is freed with the last
// of them. Any two graphs may run at once, so each keeps its own. That is enough, because its
// products run in order and CUDA never overlaps two launches of one graph. A graph that is
// replayed inside another capture is recorded anew, with the workspace of the outer one.
//
// Handles are never destroyed, because that waits for every kernel on the GPU and ruins any
// capture that another thread has open.

import (
	"context"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/session"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	mostHandles = 4
	// NVIDIA advises the large workspace from Hopper on. With less than it would like, cuBLAS picks
	// a kernel that needs less, which for a long, thin product can take twice the time.
	smallWorkspace, largeWorkspace = 4 << 20, 32 << 20
)

func advisedWorkspace(store *resource.Store) int {
	if store.Domain.Info.Major >= 9 {
		return largeWorkspace
	}
	return smallWorkspace
}

// A binding is what products keep for one stream: that of a lane, or of a graph's capture.
type binding struct {
	pool      *handlePool
	workspace resource.Weak
}

// withHandle calls use with a handle that enqueues on the session's stream.
func withHandle(s *ops.Session, use func(*cublas, handle) error) error {
	core := (*session.Session)(s)
	store := core.Store()
	stream, err := s.Stream()
	if err != nil {
		return err
	}
	b, err := ops.Cached(s, func() (*binding, error) {
		pool, err := poolOf(store.Domain.Info.Ordinal)
		return &binding{pool: pool}, err
	}, nil)
	if err != nil {
		return err
	}
	slot, err := b.pool.borrow(store)
	if err != nil {
		return fmt.Errorf("a handle for cuBLAS: %w", err)
	}
	defer slot.mu.Unlock()
	workspace, err := b.workspaceFor(core)
	if err != nil {
		return fmt.Errorf("a workspace for cuBLAS: %w", err)
	}

	lib, h := b.pool.lib, slot.handle
	if err := lib.call(lib.setStream, uintptr(h), stream); err != nil {
		return err
	}
	if err := lib.call(lib.setMathMode, uintptr(h), fullPrecisionSums); err != nil {
		return err
	}
	if err := lib.call(lib.setWorkspace, uintptr(h), workspace.Addr(), uintptr(workspace.Len)); err != nil {
		return err
	}
	// cuBLAS loads each kernel when it is first used.
	return store.WithRoom(func() error { return use(lib, h) })
}

// workspaceFor returns the stream's workspace, which the session's op or graph then keeps alive.
func (b *binding) workspaceFor(s *session.Session) (driver.Span, error) {
	res := b.workspace.Retain()
	if res == nil {
		size := advisedWorkspace(s.Store())
		if s.InGraph() || s.Store().HasLimit() { // there may be many graphs, or little room
			size = smallWorkspace
		}
		buffer, err := s.Store().AllocForOp(context.Background(), true, size, resource.ElementOf[byte]())
		if err != nil {
			return driver.Span{}, err
		}
		defer buffer.Free()
		b.workspace = buffer.Resource().Weak()
		res = b.workspace.Retain()
	}
	workspace := res.Whole()
	return workspace, s.Keep(res)
}

// A handlePool is the handles of one GPU.
type handlePool struct {
	lib   *cublas
	slots [mostHandles]handleSlot
}

type handleSlot struct {
	mu     sync.Mutex // held while the handle is borrowed
	handle handle     // mu; 0 until it is first needed
}

type poolKey struct {
	driver  *cu.API
	library string
	ordinal int
}

var pools struct {
	sync.Mutex
	byGPU map[poolKey]*handlePool
}

func poolOf(ordinal int) (*handlePool, error) {
	api, err := cu.Load()
	if err != nil {
		return nil, err
	}
	library, err := api.Driver.OpenLibrary("cublas")
	if err != nil {
		return nil, err
	}
	key := poolKey{api, library.Path(), ordinal}
	pools.Lock()
	defer pools.Unlock()
	if p := pools.byGPU[key]; p != nil {
		return p, nil
	}
	p := new(handlePool)
	if p.lib, err = bindCublas(library); err != nil {
		return nil, err
	}
	// The handles outlive any device, so their context must too.
	gpu, err := api.Device(ordinal)
	if err != nil {
		return nil, err
	}
	if _, err := api.RetainContext(gpu); err != nil {
		return nil, err
	}
	if pools.byGPU == nil {
		pools.byGPU = map[poolKey]*handlePool{}
	}
	pools.byGPU[key] = p
	return p, nil
}

// borrow returns a slot that is locked and has a handle. The store counts the handles up to the
// last that it has used. One with a limit uses only the first, so that its count does not depend on timing.
func (p *handlePool) borrow(store *resource.Store) (*handleSlot, error) {
	for i := 0; i < mostHandles && !store.HasLimit(); i++ {
		if !p.slots[i].mu.TryLock() {
			continue
		}
		slot, err := p.fill(i, store)
		if err == nil || i == 0 {
			return slot, err
		}
		break // there is no room for another handle
	}
	p.slots[0].mu.Lock()
	return p.fill(0, store)
}

// fill gives a locked slot its handle, or else unlocks it.
func (p *handlePool) fill(i int, store *resource.Store) (*handleSlot, error) {
	slot := &p.slots[i]
	err := store.CountLibrary(int64((i + 1) * 2 * advisedWorkspace(store))) // a handle was measured to take two
	if err == nil && slot.handle == 0 {
		err = store.WithRoom(func() (err error) {
			slot.handle, err = p.lib.newHandle()
			return err
		})
	}
	if err != nil {
		slot.mu.Unlock()
		return nil, err
	}
	return slot, nil
}

func (lib *cublas) newHandle() (handle, error) {
	var h handle
	if err := lib.call(lib.create, uintptr(unsafe.Pointer(&h))); err != nil {
		return 0, err
	}
	return h, nil
}
