// Package stress puts a device under a seeded random load and checks what the
// library promises.
//
// A run is a series of rounds. Each opens devices with random settings, has
// goroutines submit, await, cancel and abandon ops on them, and ends by draining
// the devices or by closing them under load. Most rounds also pause goroutines
// where the library hands work over, to widen its races. The run checks that:
//
//   - every future resolves exactly once, and only in a way that it was given cause to;
//   - data matches a model in which a cancelled op ran whole or not at all, and not
//     at all if its error wraps ErrNotStarted;
//   - ops are ordered by their memory, its parts, Using and After, also between devices;
//   - a new buffer that goroutines share is zeroed once, before any of them uses it;
//   - an op that would read what a failed op was to write fails too, until someone has seen the error;
//   - signals, readers, writers and imported memory see what they should, and a memory limit holds;
//   - a call returns once its context has ended, and TrySubmit at once, each within the stall limit;
//   - no slice is read after Submit returns, or written after its future resolves;
//   - slots, in-flight records, device, staging and pinned memory, the Go heap and
//     goroutines go back to where they started;
//   - nothing stalls.
//
// The seed fixes each round's settings, its pauses and each goroutine's random numbers. It
// cannot fix how they interleave.
package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// ErrViolation is wrapped by the error for a broken promise, a stall included.
var ErrViolation = errors.New("violation")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrViolation, fmt.Errorf(format, args...))
}

const (
	defaultStall = 30 * time.Second
	// With less, ordinary scheduling delays are reported as stalls and leaks.
	minStall = time.Second
)

// Config describes a run. It lasts until both Duration and Ops are reached, and
// for at least one round of each kind.
type Config struct {
	// Device is a name for [devctx.Open], of a cuda or cpu device. The default is "auto".
	Device   string
	Seed     uint64
	Duration time.Duration
	// Ops is the fewest ops to submit. Until then, small launches get most of the time.
	Ops uint64
	// Stall is how long nothing may move, a release be awaited, or a call outlive its
	// context, before that is a violation. It is at least 1 s, and the default is 30 s.
	Stall time.Duration
	// Log, if set, gets progress lines, any violation's report, and last the totals.
	Log io.Writer
}

// Totals sums the devices' own counts over the rounds that ended.
type Totals struct {
	Rounds int
	// Ops is the sum of the next three. Failed counts the failures that the run
	// provokes, such as a TrySubmit to a full lane.
	Ops, Completed, Failed, Cancelled uint64
	// Fused counts the ops whose launches went to the driver in a graph.
	Fused   uint64
	Elapsed time.Duration
}

// Run runs the load. Its error wraps [ErrViolation] if a check failed, and is
// ctx's if ctx cut the run short.
//
// Some checks are of the whole process, so nothing else may use the library or
// grow the heap meanwhile. A stall leaves the stuck goroutines and their devices behind.
func Run(ctx context.Context, cfg Config) (Totals, error) {
	switch {
	case ctx == nil:
		return Totals{}, fmt.Errorf("%w: nil context", devctx.ErrInvalid)
	case cfg.Duration < 0:
		return Totals{}, fmt.Errorf("%w: negative duration %s", devctx.ErrInvalid, cfg.Duration)
	case cfg.Stall != 0 && cfg.Stall < minStall:
		return Totals{}, fmt.Errorf("%w: stall limit %s is under %s", devctx.ErrInvalid, cfg.Stall, minStall)
	}
	cfg.Device, cfg.Stall = cmp.Or(cfg.Device, "auto"), cmp.Or(cfg.Stall, defaultStall)
	r := newRun(cfg)
	return r.supervise(func() error { return r.playAll(ctx) })
}
