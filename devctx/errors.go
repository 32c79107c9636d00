package devctx

import "github.com/gpuasync/gpuasync/internal/driver"

// Errors wrap these, or those of packages ops, graph and future, or a context's
// error, or [errors.ErrUnsupported]. Test for them with [errors.Is].
var (
	// ErrUnavailable means that there is no such device, or no driver for it.
	ErrUnavailable = driver.ErrUnavailable
	// ErrDeviceLost follows a fault, such as a kernel's illegal address. Every
	// pending and later op on that GPU fails with it; CUDA recovers only in a new process.
	ErrDeviceLost = driver.ErrDeviceLost
	// ErrOutOfMemory leaves the device usable.
	ErrOutOfMemory = driver.ErrOutOfMemory
	// ErrBusy is TrySubmit's answer when the op would have to wait for room.
	ErrBusy = driver.ErrBusy
	// ErrClosed means that a device, stream, context or session has ended, or
	// that a capture pool is sealed.
	ErrClosed = driver.ErrClosed
	// ErrWrongGoroutine means that a pinned context was used by another goroutine.
	ErrWrongGoroutine = driver.ErrWrongGoroutine
	// ErrInvalid means a bad argument or setting. Nothing has changed.
	ErrInvalid = driver.ErrInvalid
	// ErrDriver is any other failure of a driver call. The device stays usable.
	ErrDriver = driver.ErrDriver
)
