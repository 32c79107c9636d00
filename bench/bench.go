// Package bench measures the library, through its public API and with default
// settings, beside direct calls to the CUDA driver. It is what "gpuasync bench" runs.
//
// A case runs each side once to warm up, and then in alternating rounds. Its key
// holds the library's median divided by the baseline's. Keys that continue with
// _library_ or _baseline_ and a unit hold each side's own figures. Devices other
// than CUDA have no baseline, and so no ratios.
//
// A request, in the cases named "request" and "model", is an op built anew and run
// with its own deadline, as is the launch of "launch_allocs". Other ops get a context
// that cannot be cancelled, except in cases named "cancellable" and in open loops.
//
// The "overload" and "underload" cases, and the timed op of "beside_short_us",
// "beside_stream_us" and "beside_urgent_us", are open loops: calls of Run arrive at
// random, whatever became of earlier ones, each with a deadline counted from its
// arrival. Such a case runs once, and has no baseline.
//
// The "work" cases are requests whose kernels take time and are not marked short. The
// "room" cases give the share answered in time, of requests that the device has room for.
// The "gate" cases show who goes first, and how long a call may be kept. A load with
// deadlines is judged from 100 ms after its start, on a device that has run nothing before.
//
// The baselines of "work_graph_256" and "gate_sizes" are other requests to the library.
// The baseline of "batch_latency" is the same op run through the library, and its batcher
// sets Inline.
//
// In a CPU profile, the label "case" is the key that selected a case, and "side" is
// "library" or "baseline". The garbage collector's own goroutines have no labels.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// Config says what to measure. The zero value runs every case on "auto".
type Config struct {
	// Device is a name for devctx.Open.
	Device string
	// Only, if not nil, selects the cases that have a matching key.
	Only *regexp.Regexp
	// Brief leaves out the "sweep" case, which has no target, unless Only selects it.
	Brief bool
	// Scale multiplies the length of each round, up to 100 times; 0 means 1.
	// At 1, a whole run takes over two minutes on a GPU.
	Scale float64
	// Limit is how long a case may take before it is given up; 0 means two minutes,
	// times Scale if that is above 1.
	Limit time.Duration
	// Progress, if not nil, gets a line as each case ends, with its figures or its error.
	Progress io.Writer
}

const maxScale = 100

// Run measures the selected cases. A missed target is not an error, but a wrong
// result from the device is. Run goes on after a case that fails, and returns all
// the errors with a report of the other cases. If ctx ends, Run stops.
//
// Run needs the process and the device to itself: it reads the process's CPU
// time, heap and threads, and sets GOMAXPROCS for some cases.
func Run(ctx context.Context, cfg Config) (Report, error) {
	s, err := newSession(ctx, cfg)
	if err != nil {
		return Report{}, err
	}
	err = s.run()
	return s.report, err
}

// A session is one run of the selected cases.
type session struct {
	ctx       context.Context
	cfg       Config
	cases     []benchCase
	rounds    int
	copyBytes int
	raw       *rawGPU    // nil where there is no baseline
	bestPlain plainStyle // zero until a case has needed it
	report    Report
	abandoned bool // a case that was given up may still be running
}

func newSession(ctx context.Context, cfg Config) (*session, error) {
	if ctx == nil {
		return nil, fmt.Errorf("%w: nil context", devctx.ErrInvalid)
	}
	if !(cfg.Scale >= 0 && cfg.Scale <= maxScale) {
		return nil, fmt.Errorf("%w: scale %v is not between 0 and %d", devctx.ErrInvalid, cfg.Scale, maxScale)
	}
	if cfg.Limit < 0 {
		return nil, fmt.Errorf("%w: limit %v is negative", devctx.ErrInvalid, cfg.Limit)
	}
	cfg.Limit = cmp.Or(cfg.Limit, time.Duration(max(1, cfg.Scale)*float64(2*time.Minute)))
	cfg.Device, cfg.Scale = cmp.Or(cfg.Device, "auto"), cmp.Or(cfg.Scale, 1)
	if cfg.Progress == nil {
		cfg.Progress = io.Discard
	}
	s := &session{ctx: ctx, cfg: cfg, rounds: 5, copyBytes: 256 << 20}
	for _, c := range allCases() {
		leftOut := c.long && cfg.Brief && cfg.Only == nil
		if !leftOut && slices.ContainsFunc(c.keys, s.selects) {
			s.cases = append(s.cases, c)
		}
	}
	if len(s.cases) == 0 {
		return nil, fmt.Errorf("%w: no case matches %q; the cases are %s", devctx.ErrInvalid, cfg.Only, caseKeys())
	}
	return s, nil
}

func (s *session) selects(key string) bool { return s.cfg.Only == nil || s.cfg.Only.MatchString(key) }

func (s *session) run() error {
	if err := s.open(); err != nil {
		return err
	}
	var errs []error
	for i, c := range s.cases {
		if err := s.ctx.Err(); err != nil {
			errs = append(errs, err)
			break
		}
		start, rowsBefore := time.Now(), len(s.report.rows)
		err := s.runCase(c)
		outcome := s.report.summary(rowsBefore)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", c.name(), err))
			outcome = fmt.Sprintf("%s FAILED: %s", c.name(), strings.ReplaceAll(err.Error(), "\n", "; "))
		}
		fmt.Fprintf(s.cfg.Progress, "[%2d/%d] %4.1f s  %s\n", i+1, len(s.cases), time.Since(start).Seconds(), cmp.Or(outcome, c.name()))
	}
	if s.raw != nil && !s.abandoned {
		errs = append(errs, s.raw.close())
	}
	return errors.Join(errs...)
}

// open learns which device the name means, and sets up its baseline.
func (s *session) open() error {
	dev, err := devctx.Open(s.cfg.Device)
	if err != nil {
		return err
	}
	info := dev.Info()
	s.cfg.Device = dev.String()
	s.report = Report{
		Device:  fmt.Sprintf("%s %s", dev, info.Name),
		Results: map[string]float64{},
		setting: fmt.Sprintf("%s, %d lanes, %s completion, %s, GOMAXPROCS %d, scale %g",
			info.Driver, info.Lanes, info.Completion, runtime.Version(), runtime.GOMAXPROCS(0), s.cfg.Scale),
	}
	if info.Provider == "cuda" {
		s.raw, err = openRaw(info.Ordinal)
	}
	return errors.Join(err, dev.Close())
}

// errOverLimit means that a case took longer than Config.Limit.
var errOverLimit = errors.New("given up at the time limit")

// windDown is how long a case that is given up has to return, before and after its device is shut down.
const windDown = time.Second

// runCase gives the case a fresh device, so that it inherits no pool or estimate. The
// case works on a copy of the session, which is kept only if the case succeeds. So a
// case that never returns can be left behind.
func (s *session) runCase(c benchCase) error {
	if c.procs > 0 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(c.procs))
	}
	// Goroutines inherit labels, so those that the library starts have them too.
	labelled := pprof.WithLabels(s.ctx, pprof.Labels("case", c.keys[slices.IndexFunc(c.keys, s.selects)], "side", librarySide))
	pprof.SetGoroutineLabels(labelled)
	defer pprof.SetGoroutineLabels(s.ctx)

	// The limit is no deadline, which the library would see in ops that are to have none.
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	defer time.AfterFunc(s.cfg.Limit, func() { cancel(errOverLimit) }).Stop()
	own := *s
	own.ctx, own.report = ctx, s.report.clone()
	if s.raw != nil {
		own.raw = s.raw.labelled(pprof.WithLabels(labelled, pprof.Labels("side", baselineSide)))
	}

	opened, ended := make(chan *devctx.Device, 1), make(chan error, 1)
	go func() { ended <- own.measure(c, opened) }()
	select {
	case err := <-ended:
		if err != nil {
			return cmp.Or(s.ctx.Err(), context.Cause(ctx), err)
		}
		s.report, s.bestPlain = own.report, own.bestPlain
		return nil
	case <-ctx.Done():
		s.abandoned = !stopCase(opened, ended) || s.abandoned
		return cmp.Or(s.ctx.Err(), context.Cause(ctx))
	}
}

func (s *session) measure(c benchCase, opened chan<- *devctx.Device) error {
	// An earlier case's garbage would put off this one's collections.
	runtime.GC()
	dev, err := devctx.Open(s.cfg.Device, c.options...)
	if err != nil {
		return err
	}
	opened <- dev
	r, err := newRig(s, dev)
	if err == nil {
		err = c.measure(r)
	}
	return errors.Join(err, dev.Close())
}

// stopCase reports whether a case whose context has ended returns. If the case is slow
// to, its device is shut down, which fails the ops that it waits for.
func stopCase(opened <-chan *devctx.Device, ended <-chan error) bool {
	returns := func() bool {
		select {
		case <-ended: //nolint:errcheck // the reason for stopping is the error
			return true
		case <-time.After(windDown):
			return false
		}
	}
	if returns() {
		return true
	}
	select {
	case dev := <-opened:
		ctx, cancel := context.WithTimeout(context.Background(), windDown/2)
		defer cancel()
		go func() { _ = dev.Shutdown(ctx) }() // the case has its error already
	default:
	}
	return returns()
}

func (s *session) count(n int) int { return max(1, int(float64(n)*s.cfg.Scale)) }

func (s *session) window(d time.Duration) time.Duration {
	return time.Duration(float64(d) * s.cfg.Scale)
}
