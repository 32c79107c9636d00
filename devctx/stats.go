package devctx

import (
	"fmt"
	"time"

	"github.com/gpuasync/gpuasync/internal/engine"
)

// Stats describes a device. Counts run from Open, and are read without stopping
// it, so they may be a moment apart. Package reactor has the process-wide ones.
type Stats struct {
	// Submitted counts ops, refused ones too. Each resolves in one of the other
	// three ways.
	Submitted, Completed, Failed, Cancelled uint64
	// Fused counts the ops of which a CUDA device sent launches to the driver in a graph.
	Fused uint64
	// BySpin, ByPoll and ByCallback count the ops seen to end by a waiter's own
	// spin, by the reactor's polling, and after a host callback.
	BySpin, ByPoll, ByCallback uint64

	// InFlight counts the ops that are held, on a lane or queued for one, cancelled
	// ones too, and OldestInFlight is how long the oldest has been on its lane.
	InFlight       int
	OldestInFlight time.Duration
	// Lanes counts the device's own lanes and those made for streams and contexts.
	Lanes int

	// Buffers, HostBuffers, Modules and Graphs count what is alive, through a
	// handle or through work in flight. Views of one allocation count once.
	Buffers, HostBuffers, Modules, Graphs int
	// DeviceBytes is in live buffers, and ReservedBytes in the pool, spare included, and in cuBLAS's handles.
	DeviceBytes, ReservedBytes int64
	// HostBytes is in live host buffers and StagingBytes in use by copies.
	// PinnedBytes is all that is pinned for both, spare included.
	HostBytes, StagingBytes, PinnedBytes int64
	// Collected counts handles that the garbage collector had to free.
	Collected uint64

	// BytesUploaded and BytesDownloaded count copies to and from the device.
	BytesUploaded, BytesDownloaded uint64
	// EventsDropped counts the events that an observer was too slow to get.
	EventsDropped uint64

	// Held counts the ops, among those in flight, that wait on the host for room on the device or for staging.
	Held int
	// Of the cancelled ops, Dropped counts those that never ran, and Wasted those that
	// have run to their end for nobody.
	Dropped, Wasted uint64

	// AllocsWaiting counts the calls of ops.AllocWait that are in line for memory.
	AllocsWaiting int
	// Signals counts those that are alive, through a handle or through work in flight.
	Signals int

	// Busy is the time for which any lane has had work. Its growth over an interval, divided by the
	// interval, is the share of the time that the device was in use.
	Busy time.Duration
}

// An Outcome is how an op resolved.
type Outcome uint8

// The outcomes.
const (
	Completed = Outcome(engine.Completed)
	Failed    = Outcome(engine.Failed)
	Cancelled = Outcome(engine.Cancelled)
)

// String is "completed", "failed" or "cancelled".
func (o Outcome) String() string {
	switch o {
	case Completed:
		return "completed"
	case Failed:
		return "failed"
	case Cancelled:
		return "cancelled"
	}
	return fmt.Sprintf("Outcome(%d)", uint8(o))
}

// An Event tells an observer of one op. Its moments are by the host's clock.
type Event struct {
	// Op is the op's name.
	Op string
	// Lane counts from 0, and is -1 if the op never reached one.
	Lane int
	// Submitted is when Submit or Run was called, Enqueued when the op was on its
	// lane (zero if never), and Ended when its work was seen to have ended. For a
	// cancelled op that is later than its future resolved.
	Submitted, Enqueued, Ended time.Time
	Outcome                    Outcome
	// Err is why the op Failed.
	Err error
	// Fused says that the op counts in [Stats.Fused].
	Fused bool
	// OnDevice is the time on the device from the op's first step to its last, without the wait
	// for its turn. At most one op in 2 ms is timed, and it is 0 for the rest.
	OnDevice time.Duration
}

func eventOf(e engine.Event) Event {
	return Event{
		Op: e.Op, Lane: e.Lane, Submitted: e.Submitted, Enqueued: e.Enqueued, Ended: e.Ended,
		Outcome: Outcome(e.Outcome), Err: e.Err, Fused: e.Fused, OnDevice: e.OnDevice,
	}
}
