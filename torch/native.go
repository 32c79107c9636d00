package torch

// This file is the edge to native code: libraries, their functions, and a thread to call them on.

import (
	"cmp"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// A function is a C function that takes integers and pointers. Its address is 0 if it is missing.
type function struct {
	name    string
	address uintptr
}

// call keeps Go pointers that are converted in its argument list valid until it returns.
//
//go:uintptrescapes
func (f function) call(args ...uintptr) int32 {
	result, _, _ := purego.SyscallN(f.address, args...)
	return int32(result)
}

// text calls a function that returns a C string, or gives "" if the function is missing.
func (f function) text() string {
	if f.address == 0 {
		return ""
	}
	var get func() string
	purego.RegisterFunc(&get, f.address)
	return get()
}

// A binder finds the functions of one library, and keeps the error for those that it lacks.
type binder struct {
	lookUp func(name string) (uintptr, error)
	err    error
}

func (b *binder) need(name string) function {
	address, err := b.lookUp(name)
	b.err = cmp.Or(b.err, err)
	return function{name, address}
}

func (b *binder) optional(name string) function {
	address, _ := b.lookUp(name)
	return function{name, address}
}

// foreign is memory that native code owns.
func foreign[T any](address uintptr, n int) []T {
	if n == 0 {
		return nil
	}
	return unsafe.Slice(*(**T)(unsafe.Pointer(&address)), n)
}

// A thread makes all of one model's calls to PyTorch, one at a time.
//
// PyTorch keeps cuBLAS and cuDNN handles, convolution plans and OpenMP workers for each thread
// that calls it, so a call from a new thread can take tens of milliseconds. It may also compile
// with NVRTC, which would take over the process's signal handlers on an ordinary thread.
type thread struct {
	calls   chan func() error
	results chan error
	ended   chan struct{}
}

func startThread() *thread {
	t := &thread{calls: make(chan func() error), results: make(chan error), ended: make(chan struct{})}
	go func() {
		defer close(t.ended)
		nvrtc.OnGuardedThread(t.serve)
	}()
	return t
}

func (t *thread) serve(guard func(func())) {
	for call := range t.calls {
		var err error
		guard(func() { err = call() })
		t.results <- err
	}
}

// do may be called from any number of goroutines. Only the one whose call was taken is
// waiting for a result.
func (t *thread) do(call func() error) error {
	t.calls <- call
	return <-t.results
}

func (t *thread) stop() {
	close(t.calls)
	<-t.ended
}
