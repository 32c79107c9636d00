package resource

import (
	"fmt"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
)

// A Handle is the user's reference to a resource. It lives inside the value that the user holds.
type Handle struct {
	res *Resource
	// id is what the resource's was. Once the handle is dropped, the resource may be reused.
	id      uint64
	anchor  *anchor
	dropped atomic.Bool
	// sharedInput refuses ops that write through the handle. Derived handles inherit it.
	sharedInput bool
}

// Adopt makes h the owner of one reference to res.
func (h *Handle) Adopt(res *Resource) {
	h.res, h.id = res, res.ID()
	if res.store.collect {
		h.anchor = anchors.Get().(*anchor)
		h.anchor.owed.Store(res)
	}
}

// Drop releases the handle's reference, the first time it is called.
func (h *Handle) Drop() {
	if h.res == nil || h.dropped.Swap(true) {
		return
	}
	if a := h.anchor; a != nil {
		h.anchor = nil
		a.owed.Store(nil)
		anchors.Put(a)
	}
	h.res.Release()
}

// Resource is what the handle refers to, or nil for a zero Handle.
func (h *Handle) Resource() *Resource { return h.res }

// ErrNoHandle is the error for a handle that no constructor made.
var ErrNoHandle = fmt.Errorf("%w: nil or zero-valued handle", driver.ErrInvalid)

// Share takes another reference to h's resource, on a device that is open.
func (h *Handle) Share() (*Resource, error) {
	if h.res == nil {
		return nil, ErrNoHandle
	}
	if err := h.Use(false).Retain(); err != nil {
		return nil, err
	}
	if err := h.res.store.Domain.Err(); err != nil {
		h.res.Release()
		return nil, err
	}
	return h.res, nil
}

// A Use is a resource that an op needs alive, and is ordered by.
type Use struct {
	Res    *Resource
	Handle *Handle     // nil if the op keeps Res alive some other way
	Part   *order.Part // nil if the op is ordered with all that use Res
	Write  bool
}

// Hint is where the memory was lately written.
func (u Use) Hint() *order.Hint {
	if u.Part != nil {
		return &u.Part.Hint
	}
	return &u.Res.History.Hint
}

// Use declares a use through the handle.
func (h *Handle) Use(write bool) Use { return Use{Res: h.res, Handle: h, Write: write} }

// RetainAllocation takes a reference to the resource, unless all the handles to it have been dropped.
func (u Use) RetainAllocation() bool {
	if !u.Res.Retain() {
		return false
	}
	reused := u.Handle != nil && u.Handle.id != u.Res.ID()
	if reused {
		u.Res.Release()
	}
	return !reused
}

// Retain takes a reference to the resource, unless the handle has been dropped.
func (u Use) Retain() error {
	h := u.Handle
	if h == nil {
		if !u.Res.Retain() {
			return fmt.Errorf("%s %w", u.Res, driver.ErrFreed)
		}
		return nil
	}
	if u.Write && h.sharedInput {
		return fmt.Errorf("%w: the op may write buffer %d, which several flow steps share; mark it with ops.In, or work on a copy", driver.ErrInvalid, h.id)
	}
	if !h.dropped.Load() && u.Res.Retain() {
		// Between the two, the handle may have been dropped and its resource reused.
		if !h.dropped.Load() {
			return nil
		}
		u.Res.Release()
	}
	return fmt.Errorf("%s %d %w", u.Res.kind, h.id, driver.ErrFreed)
}
