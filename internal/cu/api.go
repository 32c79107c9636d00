// Package cu wraps the CUDA driver's calls, one method each.
//
// Calls that need a context use the calling thread's, so callers lock their
// thread. Those on the path of every op allocate nothing.
package cu

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// The driver's handles.
type (
	Device    int32
	Context   uintptr
	Stream    uintptr
	Event     uintptr
	Pool      uintptr
	Module    uintptr
	Function  uintptr
	Graph     uintptr
	GraphNode uintptr
	GraphExec uintptr
)

// An API is a loaded driver, safe for concurrent use.
type API struct {
	Driver *cudaffi.Driver
	addrs  []uintptr        // by symbol; 0 for an optional one that is absent
	spares []*driver.Spares // by ordinal
}

// loaded maps an address inside each driver library to its one API.
var loaded sync.Map

// Load loads the driver. It returns the same API whenever it finds the same library.
func Load() (*API, error) {
	drv, err := cudaffi.Load()
	if err != nil {
		return nil, err
	}
	a := &API{Driver: drv, addrs: make([]uintptr, len(symbols))}
	for i, s := range symbols {
		if a.addrs[i], err = drv.Symbol(s.name); err != nil && !s.optional {
			return nil, fmt.Errorf("%w: %w; install a current NVIDIA driver", cudaffi.ErrOldDriver, err)
		}
	}
	for range drv.DeviceCount() {
		a.spares = append(a.spares, new(driver.Spares))
	}
	first, _ := loaded.LoadOrStore(a.addrs[cuLaunchKernel], a)
	return first.(*API), nil
}

func (a *API) has(s symbol) bool { return a.addrs[s] != 0 }

// call allocates. In return, Go pointers converted in its argument list stay valid.
//
//go:uintptrescapes
func (a *API) call(s symbol, args ...uintptr) error { return check(s, a.invoke(s, args)) }

func (a *API) invoke(s symbol, args []uintptr) cudaffi.Code {
	if !a.has(s) {
		return cudaffi.ErrNotSupported
	}
	r, _, _ := purego.SyscallN(a.addrs[s], args...)
	if cudaffi.Code(r) == cudaffi.ErrOutOfMemory && a.madeRoomFor(s) {
		r, _, _ = purego.SyscallN(a.addrs[s], args...)
	}
	return cudaffi.Code(r)
}

// A frame is reusable heap memory for one call. SyscallN makes its argument
// slice escape, and the driver cannot be given the address of a Go stack.
type frame struct {
	args [11]uintptr
	// word is for the driver to read and write.
	word uintptr
	// held forces what an argument points at onto the heap, and keeps it alive.
	held unsafe.Pointer
}

var frames = sync.Pool{New: func() any { return new(frame) }}

func newFrame() *frame { return frames.Get().(*frame) }

func (f *frame) release() {
	f.held = nil
	frames.Put(f)
}

func (f *frame) wordAddr(initial uintptr) uintptr {
	f.word = initial
	return uintptr(unsafe.Pointer(&f.word))
}

func (f *frame) hold(p unsafe.Pointer) uintptr {
	f.held = p
	return uintptr(p)
}

func (f *frame) call(a *API, s symbol, args ...uintptr) cudaffi.Code {
	return a.invoke(s, f.args[:copy(f.args[:], args)])
}

// fast is call without allocation, for arguments that hold no Go pointer.
func (a *API) fast(s symbol, args ...uintptr) error {
	f := newFrame()
	defer f.release()
	return check(s, f.call(a, s, args...))
}

// get is fast for a call whose first parameter receives a result of at most one
// word. Every supported platform is little-endian, so a narrower one converts.
func get[T ~uintptr | ~int32](a *API, s symbol, args ...uintptr) (T, error) {
	f := newFrame()
	defer f.release()
	f.args[0] = f.wordAddr(0)
	n := 1 + copy(f.args[1:], args)
	if err := check(s, a.invoke(s, f.args[:n])); err != nil {
		return 0, err
	}
	return T(f.word), nil
}
