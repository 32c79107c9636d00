package devctx

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/staging"
)

// An Option is a setting for [Open]. Options win over the environment, and a
// later one over an earlier.
type Option engine.Option

// option applies set if the value is valid, and otherwise makes Open say what is wanted.
func option(name string, value any, valid bool, want string, set func(*engine.Config)) Option {
	return Option(engine.NewOption(func(c *engine.Config) error {
		if !valid {
			return fmt.Errorf("%s(%v): want %s", name, value, want)
		}
		set(c)
		return nil
	}))
}

// A Policy is how a device picks a lane for an op.
type Policy int

// The policies.
const (
	// LeastLoaded takes the lane with the fewest ops, or the lane of an op that
	// this one must wait for anyway. It is the default.
	LeastLoaded = Policy(engine.LeastLoaded)
	// RoundRobin takes each lane in turn.
	RoundRobin = Policy(engine.RoundRobin)
	// Single has one lane, so ops run in submission order.
	Single = Policy(engine.Single)
)

// String is the constant's name.
func (p Policy) String() string {
	switch p {
	case LeastLoaded:
		return "LeastLoaded"
	case RoundRobin:
		return "RoundRobin"
	case Single:
		return "Single"
	}
	return fmt.Sprintf("Policy(%d)", int(p))
}

// WithPolicy sets the scheduling policy.
func WithPolicy(p Policy) Option {
	return option("WithPolicy", int(p), p >= LeastLoaded && p <= Single, "LeastLoaded, RoundRobin or Single",
		func(c *engine.Config) { c.Policy = engine.Policy(p) })
}

// WithLanes sets how many lanes the device picks from; the default is 8.
//
// A lane that shares a hardware queue waits behind the other's kernels, so the
// device takes no more than [Info.Queues]. CUDA has 8 unless the process starts
// with CUDA_DEVICE_MAX_CONNECTIONS set, to at most 32.
func WithLanes(n int) Option {
	return option("WithLanes", n, n >= 1, "at least 1", func(c *engine.Config) { c.Lanes = n })
}

// WithSpinBudget sets how long a waiter polls before it blocks. The default is
// GPUASYNC_SPIN_BUDGET, or else 20 µs. Work that has lately taken up to six budgets
// is polled to its end, and longer work not at all. With 0, nothing spins for
// this device, and its work is looked at less often.
func WithSpinBudget(d time.Duration) Option {
	return option("WithSpinBudget", d, d >= 0 && d <= engine.MaxSpinBudget, "0 to "+engine.MaxSpinBudget.String(),
		func(c *engine.Config) { c.SpinBudget = d })
}

// Completion is how a lane reports that work has ended.
type Completion int

// The completion modes.
const (
	// Flag has the device write a counter in host memory, which the reactor polls.
	Flag Completion = iota
	// Callback has the driver call a host function. It is slower.
	Callback
)

// String is "flag" or "callback".
func (c Completion) String() string {
	switch c {
	case Flag:
		return "flag"
	case Callback:
		return "callback"
	}
	return fmt.Sprintf("Completion(%d)", int(c))
}

// WithCompletion sets the completion mode. The default is GPUASYNC_COMPLETION, or
// else Flag. Flag falls back to Callback where the device cannot write flags.
func WithCompletion(mode Completion) Option {
	return option("WithCompletion", mode, mode == Flag || mode == Callback, "Flag or Callback",
		func(c *engine.Config) { c.Callback, c.CompletionChosen = mode == Callback, true })
}

// WithQueueDepth bounds the driver commands in flight on each lane, from 1 to 768;
// the default is 512. A launch takes two or three. Past the bound Submit waits and
// TrySubmit fails, and an op that needs more than the bound runs alone. On CUDA, a
// lane in callback mode also holds at most 24 ops.
func WithQueueDepth(commands int) Option {
	return option("WithQueueDepth", commands, commands >= 1 && commands <= engine.MaxQueueDepth,
		fmt.Sprint("1 to ", engine.MaxQueueDepth), func(c *engine.Config) { c.QueueDepth = commands })
}

// WithBacklog sets how much work, by its learned duration, may be ahead of an op when the op
// is sent to the device. The default is 2 ms; below that the device may run dry between ops.
// More keeps the device fed on a slow host, and wastes more of its time when callers leave.
// A TrySubmit that has no deadline is also refused while more than d is ahead.
func WithBacklog(d time.Duration) Option {
	return option("WithBacklog", d, d > 0 && d <= time.Hour, "more than 0, and at most 1h", func(c *engine.Config) { c.Backlog = d })
}

// WithMemoryLimit caps the bytes in the device's buffers and cuBLAS handles. Past it, allocation
// fails with [ErrOutOfMemory]. The default, 0, is no cap.
func WithMemoryLimit(bytes int64) Option {
	return option("WithMemoryLimit", bytes, bytes >= 0, "0 or more", func(c *engine.Config) { c.MemoryLimit = bytes })
}

// maxStagingBytes is more pinned memory than any copy can make use of.
const maxStagingBytes = 1 << 40

// WithStagingBytes bounds the pinned memory through which Go slices are copied. It
// is at least 8 MiB and is pinned as needed; the default is 128 MiB. Larger copies
// work too, but Submit then returns only as their last part is enqueued.
func WithStagingBytes(bytes int) Option {
	return option("WithStagingBytes", bytes, bytes >= staging.MinBytes && int64(bytes) <= maxStagingBytes,
		"8 MiB to 1 TiB", func(c *engine.Config) { c.StagingBytes = bytes })
}

// WithLogger sends rare events, such as opening, a fallback or a fault, to logger.
// With nil, the default, nothing is logged.
func WithLogger(logger *slog.Logger) Option {
	return option("WithLogger", logger, true, "", func(c *engine.Config) { c.Logger = logger })
}

// WithObserver has observe called once for every op, when its work has ended or
// it was refused. Unlike other options, several add up.
//
// The calls come one at a time from a goroutine of the device, and the last before
// Close returns, so observe must not call Close. Ops never wait for it: when it is
// 16,384 events behind, more are dropped and counted in [Stats].
func WithObserver(observe func(Event)) Option {
	return option("WithObserver", nil, observe != nil, "a function", func(c *engine.Config) {
		c.Observers = append(c.Observers, engine.Observer{Observe: func(e engine.Event, _ any) { observe(eventOf(e)) }})
	})
}

// WithContextObserver is [WithObserver] for tying events to their requests. keep is called with an
// op's context as the op is submitted, and observe gets the result, such as an id or a tenant.
// Nothing else of the context is kept, so a slow observer keeps no request alive.
//
// keep runs on the submitter's goroutine, so it should be quick and must be safe for concurrent
// use. If it panics, observe gets the zero value.
func WithContextObserver[T any](keep func(context.Context) T, observe func(Event, T)) Option {
	return option("WithContextObserver", nil, keep != nil && observe != nil, "two functions", func(c *engine.Config) {
		c.Observers = append(c.Observers, engine.Observer{
			Keep: func(ctx context.Context) any { return keep(ctx) },
			Observe: func(e engine.Event, kept any) {
				value, _ := kept.(T)
				observe(eventOf(e), value)
			},
		})
	})
}
