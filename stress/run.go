package stress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const progressEvery = 5 * time.Second

// A run is what outlasts a round.
type run struct {
	cfg   Config
	began time.Time
	// moved is set by anything that gets somewhere, and cleared by the supervisor.
	moved atomic.Bool
	// ticks counts the supervisor's ticks.
	ticks   atomic.Int64
	current atomic.Pointer[round]
	failed  chan struct{}

	// resident stays open from round to round, so that slow growth has time to show.
	resident *rig
	start    baseline
	bounds   memoryBounds
	held     deviceMemory // the most since the last progress line

	mu      sync.Mutex
	log     io.Writer         // mu
	failure error             // mu; the first
	totals  Totals            // mu
	seen    ledger            // mu
	acted   map[string]uint64 // mu; by action
}

func newRun(cfg Config) *run {
	r := &run{cfg: cfg, began: time.Now(), failed: make(chan struct{}), log: cfg.Log, acted: map[string]uint64{}}
	if r.log == nil {
		r.log = io.Discard
	}
	r.start = readBaseline()
	return r
}

// beat loads first, so that busy workers only share the cache line.
func (r *run) beat() {
	if !r.moved.Load() {
		r.moved.Store(true)
	}
}

func (r *run) printf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	fmt.Fprintf(r.log, format, args...)
}

// fail reports the first violation at once, since a crash may follow it.
func (r *run) fail(err error) (first bool) {
	if err == nil {
		return false
	}
	if !errors.Is(err, ErrViolation) {
		err = violation("%w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil {
		return false
	}
	r.failure = fmt.Errorf("seed %d: %w", r.cfg.Seed, err)
	close(r.failed)
	fmt.Fprintf(r.log, "FAIL after %s: %v\n", r.elapsed(), r.failure)
	if rd := r.current.Load(); rd != nil {
		fmt.Fprintf(r.log, "  in %s\n", rd)
	}
	return true
}

func (r *run) hasFailed() bool {
	select {
	case <-r.failed:
		return true
	default:
		return false
	}
}

func (r *run) elapsed() time.Duration { return time.Since(r.began).Round(time.Millisecond) }

func (r *run) snapshot() Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.totals
	t.Elapsed = time.Since(r.began)
	return t
}

// playAll returns why it could not start or go on. Violations go to fail.
func (r *run) playAll(ctx context.Context) (err error) {
	if r.resident, err = openRig(r.cfg.Device, settings{}); err != nil {
		return err
	}
	info := r.resident.dev.Info()
	r.printf("stress: seed %d on %s, %s\n", r.cfg.Seed, r.resident.dev, info.Name)

	var printed time.Time
	for index := 0; !r.hasFailed(); index++ {
		t := r.snapshot()
		needsOps := t.Ops < r.cfg.Ops
		if index >= len(cycle) && !needsOps && t.Elapsed >= r.cfg.Duration {
			r.checkMemory()
			r.printProgress()
			break
		}
		if err = ctx.Err(); err != nil {
			break
		}
		// Always at the same point of the cycle, so that the lines can be compared.
		if index > 0 && index%len(cycle) == 0 && time.Since(printed) >= progressEvery {
			r.checkMemory()
			r.printProgress()
			printed = time.Now()
		}
		r.play(ctx, planRound(r.cfg, index, needsOps))
	}

	r.current.Store(nil)
	r.fail(errors.Join(r.resident.dev.Close(), r.bounds.drifted.Close()))
	r.expect(r.resident.checkClosed)
	r.resident, r.bounds = nil, memoryBounds{}
	r.expect(r.start.checkReactor)
	r.expect(r.start.checkProcess)
	return err
}

// expect polls a check of something that settles in the background.
func (r *run) expect(check func() error) {
	deadline := time.Now().Add(r.cfg.Stall)
	for pause := 100 * time.Microsecond; !r.hasFailed(); pause = min(2*pause, r.cfg.Stall/stallTicks) {
		r.beat()
		last := time.Now().After(deadline)
		if err := check(); err == nil || last {
			r.fail(err)
			return
		}
		time.Sleep(pause)
	}
}
