package thread

import (
	"bytes"
	"runtime"
	"strconv"
	"sync/atomic"
)

// An Owner knows which goroutine is between Enter and Leave. Only one may be at a time.
//
// The cheap way to know a goroutine is to lock it to its thread, but then it keeps that
// thread while it is blocked. So past a few, goroutines are known by their numbers.
type Owner struct{ id atomic.Uint64 }

const (
	mostLocked = 16
	// numbered marks the id of a goroutine. No thread's id is so large.
	numbered = 1 << 63
)

var locked atomic.Int32

// Enter makes the calling goroutine the owner.
func (o *Owner) Enter() {
	if locked.Add(1) > mostLocked {
		locked.Add(-1)
		o.id.Store(GoroutineID())
		return
	}
	runtime.LockOSThread()
	o.id.Store(ID())
}

// Leave undoes Enter, on the same goroutine.
func (o *Owner) Leave() {
	if o.id.Swap(0)&numbered == 0 {
		runtime.UnlockOSThread()
		locked.Add(-1)
	}
}

// IsCaller reports whether the calling goroutine is the owner.
func (o *Owner) IsCaller() bool {
	// Otherwise the owner could leave, and the caller move to its thread, between the two looks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	id := o.id.Load()
	if id&numbered != 0 {
		return id == GoroutineID()
	}
	return id == ID()
}

// GoroutineID is never 0. It reads the heading of a stack trace, "goroutine 7 [running]:", which takes microseconds.
func GoroutineID() uint64 {
	var heading [40]byte
	number, _ := strconv.ParseUint(string(bytes.Fields(heading[:runtime.Stack(heading[:], false)])[1]), 10, 63)
	return numbered | number
}
