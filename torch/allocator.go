package torch

// A captured run has the addresses of its scratch memory built in, but that memory belongs to
// PyTorch's caching allocator, to which the run has given it back. The allocator can do two
// things with it.
//
// It can reuse the memory, but only for a tensor on the stream that first had it. So each model
// has streams of its own, and all that ran on one of them takes turns: see slot in cuda.go.
//
// It can release the memory. It does so only in a call that finds the GPU full, and then it waits
// for the GPU and releases all its idle memory at once. PyTorch's private pools prevent that,
// but only from C++. So a release is detected instead: one idle block is kept as a canary, and
// looked at after each call to PyTorch. If the canary has gone, so have the graphs of all the
// models on that GPU. No graph is launched between such a call and the look.

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
)

// An allocator watches PyTorch's allocator for one GPU. Like that, it lasts as long as the process.
type allocator struct {
	lib     *libtorch
	driver  *driver
	at      place
	context uintptr

	createGuard, deleteGuard function
	// These may be missing, at the cost of a workspace that stays, a stale error or a message.
	clearWorkspaces, takeLastError, logLevel function

	// mu is held across each call to PyTorch for the GPU, and each launch of a graph. It guards
	// the fields below and those of the GPU's runners.
	mu sync.Mutex
	// A graph is valid only in the generation in which it was captured.
	generation int
	// The canary's stream is used for nothing else, so the canary stays idle.
	canaryStream uintptr
	canary       uintptr // its address, or 0 while there is none
	canaryID     uint64
}

var allocators struct {
	sync.Mutex
	byOrdinal map[int]*allocator
}

func allocatorOf(lib *libtorch, ordinal int) (*allocator, error) {
	allocators.Lock()
	defer allocators.Unlock()
	if a := allocators.byOrdinal[ordinal]; a != nil {
		return a, nil
	}
	b := binder{lookUp: lib.lookUp}
	a := &allocator{
		lib: lib, at: place{cudaType, ordinal},
		createGuard: b.need("aoti_torch_create_cuda_stream_guard"), deleteGuard: b.need("aoti_torch_delete_cuda_stream_guard"),
		clearWorkspaces: b.optional("_ZN2at4cuda21clearCublasWorkspacesEv"), takeLastError: b.optional("cudaGetLastError"),
		logLevel: b.optional("FLAGS_caffe2_log_level"),
	}
	if b.err != nil {
		return nil, fmt.Errorf("%w: %s, was built without CUDA; set %s to a build with it", ErrNoLibtorch, lib.description, libtorchVariable)
	}
	cuda, err := cudaffi.Load()
	if err != nil {
		return nil, err
	}
	if a.driver, err = bindDriver(cuda); err != nil {
		return nil, err
	}
	device, err := cuda.Device(ordinal)
	if err != nil {
		return nil, err
	}
	// PyTorch's handles and memory outlive any device, so their context must too.
	if a.context, err = a.driver.create(a.driver.retainContext, uintptr(device)); err != nil {
		return nil, err
	}
	if allocators.byOrdinal == nil {
		allocators.byOrdinal = map[int]*allocator{}
	}
	allocators.byOrdinal[ordinal] = a
	return a, nil
}

// watch makes calls to PyTorch on a model's thread, and starts a new generation if they release
// memory. It calls nothing if there is no room even for a canary. The caller holds mu.
func (a *allocator) watch(t *thread, calls func() error) error {
	return t.do(func() error {
		if err := a.placeCanary(); err != nil {
			return fmt.Errorf("%w: %w", devctx.ErrOutOfMemory, err)
		}
		err := calls()
		released := a.driver.bufferID(a.canary) != a.canaryID
		if released {
			a.newGeneration()
		}
		if err == nil {
			return nil
		}
		if a.wasOutOfMemory() || released {
			return fmt.Errorf("%w: %w", devctx.ErrOutOfMemory, err)
		}
		return err
	})
}

// wasOutOfMemory takes the CUDA runtime's last error on this thread. Call it after every
// failure, since the runtime would blame the thread's next launch for an error that is left.
func (a *allocator) wasOutOfMemory() bool {
	return a.takeLastError.address != 0 && cudaffi.Code(a.takeLastError.call()) == cudaffi.ErrOutOfMemory
}

func (a *allocator) newGeneration() {
	a.generation++
	a.canary = 0
}

func (a *allocator) placeCanary() (err error) {
	if a.canary != 0 {
		return nil
	}
	if a.canaryStream == 0 {
		if a.canaryStream, err = a.driver.create(a.driver.createStream, streamNonBlocking); err != nil {
			return err
		}
	}
	return a.onStream(a.canaryStream, func() error {
		h, err := a.lib.newTensor(layout{"uint8", []int{1}}, a.at)
		if err != nil {
			return err
		}
		defer a.lib.release(h)
		a.canary, err = a.lib.addressOf(h)
		a.canaryID = a.driver.bufferID(a.canary)
		return err
	})
}

// onStream makes stream the one that PyTorch allocates for and enqueues on, during calls.
func (a *allocator) onStream(stream uintptr, calls func() error) error {
	var guard uintptr
	if err := a.lib.call(a.createGuard, stream, uintptr(a.at.ordinal), uintptr(unsafe.Pointer(&guard))); err != nil {
		return err
	}
	defer a.deleteGuard.call(guard)
	return calls()
}

// releaseIdle gives the GPU back all the memory that PyTorch is not using. It runs on a model's
// thread, while mu is held.
func (a *allocator) releaseIdle() {
	a.newGeneration()
	if a.clearWorkspaces.address != 0 {
		a.clearWorkspaces.call()
	}
	// The C interface has no call for this, but a request that cannot be met has the same effect.
	defer a.silence()()
	h, _ := a.lib.newTensor(layout{"uint8", []int{1 << 25, 1 << 25}}, a.at) // a pebibyte
	a.lib.release(h)
}

// silence stops libtorch from logging errors, for calls that may fail with no harm done.
func (a *allocator) silence() (restore func()) {
	if a.logLevel.address == 0 {
		return func() {}
	}
	const onlyFatal = 3
	level := &foreign[int32](a.logLevel.address, 1)[0]
	was := atomic.SwapInt32(level, onlyFatal)
	return func() {
		if was != onlyFatal { // else another GPU's call is under way, and will restore it
			atomic.StoreInt32(level, was)
		}
	}
}
