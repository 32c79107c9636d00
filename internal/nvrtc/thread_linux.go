package nvrtc

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// stackBytes holds the compiler's recursion at maxDepth, which takes up to 3 KiB a level. A thread
// of Go's has 8 MiB at most, and to overflow that kills the process. Only the pages used take memory.
const stackBytes = 256 << 20

var (
	threadBodies sync.Map // a thread's argument to its func()
	lastThread   atomic.Uintptr
	// startThread is made once, as a callback is never freed.
	startThread = sync.OnceValue(func() uintptr {
		return purego.NewCallback(func(argument uintptr) uintptr {
			body, _ := threadBodies.Load(argument)
			body.(func())()
			return 0
		})
	})
)

// onLargeStack runs fn on a thread that has a large stack, and ends with fn.
func onLargeStack(fn func()) error {
	argument := lastThread.Add(1)
	done := make(chan struct{}) // the race detector cannot see the join
	threadBodies.Store(argument, func() { defer close(done); fn() })
	defer threadBodies.Delete(argument)

	attributes, thread := new([16]uint64), new(uintptr) // room for any pthread_attr_t
	if err := pthread("attr_init", uintptr(unsafe.Pointer(attributes))); err != nil {
		return err
	}
	defer func() { _ = pthread("attr_destroy", uintptr(unsafe.Pointer(attributes))) }()
	if err := pthread("attr_setstacksize", uintptr(unsafe.Pointer(attributes)), stackBytes); err != nil {
		return err
	}
	if err := pthread("create", uintptr(unsafe.Pointer(thread)), uintptr(unsafe.Pointer(attributes)), startThread(), argument); err != nil {
		return err
	}
	<-done
	return pthread("join", *thread, 0)
}

//go:uintptrescapes
func pthread(name string, args ...uintptr) error {
	fn, err := purego.Dlsym(purego.RTLD_DEFAULT, "pthread_"+name)
	if err != nil {
		return err
	}
	if r, _, _ := purego.SyscallN(fn, args...); int32(r) != 0 {
		return fmt.Errorf("pthread_%s, for the compiler's thread: %w", name, unix.Errno(r))
	}
	return nil
}
