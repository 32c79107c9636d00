// Package driver is the contract a provider meets.
//
// Providers stay dumb: the engine owns admission, ordering, lifetimes and
// staging, and checks bounds and domains before any call arrives here.
package driver

import (
	"sync/atomic"
	"time"
)

// A Provider opens devices of one kind.
type Provider interface {
	// List describes the devices present. With none it returns an error that
	// wraps ErrUnavailable and gives the cause and the remedy.
	List() ([]Info, error)
	Open(ordinal int, cfg Config) (Device, error)
}

// Config is what a provider needs to know of the user's options.
type Config struct {
	// Callback asks for completion by host function even where flags work.
	Callback bool
}

// Thread is what Enter found current on a thread, for Leave to put back.
type Thread uintptr

// A Device is an open device, safe for concurrent use.
//
// Every call on it, or on anything it made, is made between Enter and Leave on
// a locked thread. The exceptions are Info, Share, Leave itself, Close, Module.Names,
// Function.Bind, Function.Limits, Stream.Counter, Stream.BatchLimits and Stream.Handle.
type Device interface {
	Info() Info
	// Enter makes the device current on the calling thread. Calls nest.
	Enter() (Thread, error)
	// Leave undoes Enter. It works after Close too.
	Leave(Thread)

	// NewStream makes a stream. Priority 0 is normal and higher runs sooner;
	// the provider clamps it. Streams whose Counter is Notified call notify
	// after each advance.
	NewStream(priority int, notify func()) (Stream, error)
	NewEvent(timing bool) (Event, error)

	// Alloc returns size > 0 bytes that any stream may use at once. It must not
	// wait for running work.
	Alloc(size int) (*Memory, error)
	// AllocHost returns size > 0 bytes of pinned memory, with Bytes set.
	AllocHost(size int) (*Memory, error)
	// Free takes back memory from Alloc or AllocHost that no work still uses.
	Free(*Memory) error
	// Import checks that size bytes at addr are memory of this device.
	Import(addr uintptr, size int) (*Memory, error)
	// Trim returns the pool's spare memory to the system.
	Trim() error
	// Reserved is the bytes the pool holds, in use or spare.
	Reserved() (int64, error)

	// Share is about how much of the device a launch takes while it runs, from 0 to 1. For
	// nil it is a guess for another library's work.
	Share(Launch) float64

	// Load loads the form of src that the device can run, with every kernel
	// ready to launch. With no such form it wraps errors.ErrUnsupported.
	Load(src Source) (Module, error)

	// Close comes last, after everything the device made is freed or destroyed.
	// No goroutine of the provider outlives it.
	Close() error
}

// A Queue takes commands, which run in order. One goroutine calls it at a time.
type Queue interface {
	// Handle is the native stream, or 0.
	Handle() uintptr
	Launch(Launch) error
	// Fill repeats pattern over dst, whose length is a positive multiple of it.
	// dst is device or pinned memory.
	Fill(dst Span, pattern []byte) error
	// Copy copies between spans of one positive length that do not overlap. Each
	// is device or pinned memory. The source is read when the command runs.
	Copy(dst, src Span) error
}

// A Stream is a Queue whose commands run on the device.
type Stream interface {
	Queue
	Counter() Counter
	BatchLimits() BatchLimits
	// Issue enqueues the works with their signals, by the cheapest route that has the
	// same effect, and takes them off the batch. A NonBlocking batch stops before a
	// call that may block, and is called again for the rest.
	Issue(*Batch)
	// Signal sets the counter to seq once all earlier commands have ended and
	// their writes are visible to the host. Each seq is above the last.
	Signal(seq uint64) error
	// Record makes e stand for the commands so far. Any goroutine may call it at
	// any time, also while another stream is told to Wait for e.
	Record(e Event) error
	// Wait holds later commands until those that e stands for now have ended.
	Wait(e Event) error
	// Query reports a fault without blocking; pending work is no error. Any
	// goroutine may call it at any time.
	Query() error
	// Sync blocks until the commands so far have ended. Any goroutine may call it.
	Sync() error
	// Destroy is called when the stream is idle or the device is lost.
	Destroy() error
}

// A Counter is how a stream reports progress.
type Counter struct {
	// Word holds the last sequence number signalled. It may start above zero,
	// and stays readable for the life of the process.
	Word *atomic.Uint64
	// Notified says that the stream calls notify, so Word needs no polling.
	Notified bool
	// Refresh, if set, brings Word up to date. It is called before each poll,
	// from any goroutine, and must be quick and never block.
	Refresh func()
	// InProcess says that a goroutine does the work, so a waiter must not keep
	// the processor from it.
	InProcess bool
	// MaxPending, if not 0, is the most signals that may be in flight before
	// enqueuing blocks, however few commands come between them.
	MaxPending int
}

// An Event marks a point in a stream.
type Event interface {
	// Since is the device time from start to this event. Both were made with
	// timing, and a Signal placed after both has arrived.
	Since(start Event) (time.Duration, error)
	Destroy() error
}

// A Recycler is a Device that wants to know when the engine gives memory from Alloc, on
// which all work has ended, to another buffer. The call is made on any thread.
type Recycler interface {
	// Recycle fails the allocation if it returns an error.
	Recycle(*Memory) error
}

// A HostRunner is a Stream whose device memory is Go memory.
type HostRunner interface {
	// RunHost calls fn in stream order. If fn returns false, the launches, fills,
	// copies and host calls up to the next Signal are skipped.
	RunHost(fn func() bool) error
}
