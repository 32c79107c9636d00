package cu

import (
	"math"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
)

const (
	streamNonBlocking  = 1
	eventDisableTiming = 2
)

// NewStream makes a stream that does not synchronise with the legacy one.
func (a *API) NewStream(priority int) (Stream, error) {
	return get[Stream](a, cuStreamCreateWithPriority, streamNonBlocking, uintptr(priority))
}

func (a *API) DestroyStream(s Stream) error { return a.fast(cuStreamDestroy, uintptr(s)) }

// Query reports whether the stream's work has all ended.
func (a *API) Query(s Stream) (idle bool, err error) {
	f := newFrame()
	defer f.release()
	code := f.call(a, cuStreamQuery, uintptr(s))
	if code == cudaffi.ErrNotReady {
		return false, nil
	}
	return code == 0, check(cuStreamQuery, code)
}

func (a *API) Sync(s Stream) error { return a.fast(cuStreamSynchronize, uintptr(s)) }

// WriteValue stores value at a device address, after a system-wide fence.
func (a *API) WriteValue(s Stream, addr uintptr, value uint64) error {
	return a.fast(cuStreamWriteValue64, uintptr(s), addr, uintptr(value), 0)
}

// LaunchHostFunc has a driver thread call the C function fn with token.
func (a *API) LaunchHostFunc(s Stream, fn, token uintptr) error {
	return a.fast(cuLaunchHostFunc, uintptr(s), fn, token)
}

func (a *API) NewEvent(timing bool) (Event, error) {
	if timing {
		return get[Event](a, cuEventCreate, 0)
	}
	return get[Event](a, cuEventCreate, eventDisableTiming)
}

func (a *API) DestroyEvent(e Event) error { return a.fast(cuEventDestroy, uintptr(e)) }

func (a *API) RecordEvent(s Stream, e Event) error {
	return a.fast(cuEventRecord, uintptr(e), uintptr(s))
}

func (a *API) WaitEvent(s Stream, e Event) error {
	return a.fast(cuStreamWaitEvent, uintptr(s), uintptr(e), 0)
}

func (a *API) SyncEvent(e Event) error { return a.fast(cuEventSynchronize, uintptr(e)) }

func (a *API) Elapsed(start, end Event) (time.Duration, error) {
	bits, err := get[uintptr](a, cuEventElapsedTime, uintptr(start), uintptr(end))
	milliseconds := math.Float32frombits(uint32(bits))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
