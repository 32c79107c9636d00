package bench

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// An openLoop is calls that arrive at random, whether or not earlier ones have been
// answered. Only the window is judged: the lead-in before it lets queues fill.
type openLoop struct {
	perSecond      float64
	leadIn, window time.Duration
	timeout        time.Duration // from a call's arrival to its deadline
	lengths        durations
}

// A call is one arrival and what became of it. Its times count from the loop's start.
type call struct {
	length              time.Duration // of the kernel that it asks for
	arrival, made, over time.Duration
	inTime              bool // it succeeded by its deadline
}

// A loopRun is an open loop that has been played.
type loopRun struct {
	openLoop
	start time.Time
	calls []call // in order of arrival
}

// schedule is a Poisson process, the same every time, that always reaches the window.
func (l openLoop) schedule() []call {
	random := rand.New(rand.NewPCG(3, 4))
	calls := []call{{length: l.lengths()}}
	for {
		last := calls[len(calls)-1].arrival
		next := last + time.Duration(random.ExpFloat64()/l.perSecond*float64(time.Second))
		if last >= l.leadIn && next >= l.leadIn+l.window {
			return calls
		}
		calls = append(calls, call{length: l.lengths(), arrival: next})
	}
}

// A handler answers a call for a kernel of the given length.
type handler func(ctx context.Context, length time.Duration) error

// isShed reports whether err is how a loaded device turns a call down.
func isShed(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, devctx.ErrBusy)
}

// play gives each call a goroutine, and returns when all have returned. A call that
// is shed is not an error.
func (l openLoop) play(serve handler) (loopRun, error) {
	calls := l.schedule()
	errs := make([]error, len(calls))
	var callers sync.WaitGroup
	start := time.Now()
	for i := range calls {
		c := &calls[i]
		// A sleep ends up to a millisecond late. The calls due by then go at once, and
		// their deadlines do not move.
		time.Sleep(c.arrival - time.Since(start))
		callers.Go(func() {
			ctx, cancel := context.WithDeadline(context.Background(), start.Add(c.arrival+l.timeout))
			defer cancel()
			c.made = time.Since(start)
			err := serve(ctx, c.length)
			c.over = time.Since(start)
			c.inTime = err == nil && c.over <= c.arrival+l.timeout
			if !isShed(err) {
				errs[i] = err
			}
		})
	}
	callers.Wait()
	return loopRun{l, start, calls}, cmp.Or(errs...)
}

// judged are the calls that arrived after the lead-in.
func (r loopRun) judged() []call {
	first := 0
	for r.calls[first].arrival < r.leadIn {
		first++
	}
	return r.calls[first:]
}

// workPerSecond is the seconds of kernels, in each second of the window, of the calls
// that counts accepts, each at the time that it gives.
func (r loopRun) workPerSecond(counts func(call) (at time.Duration, ok bool)) float64 {
	var work time.Duration
	for _, c := range r.calls {
		if at, ok := counts(c); ok && at >= r.leadIn && at < r.leadIn+r.window {
			work += c.length
		}
	}
	return work.Seconds() / max(r.window, 1).Seconds()
}

func (r loopRun) offered() float64 {
	return r.workPerSecond(func(c call) (time.Duration, bool) { return c.made, true })
}

// answered goes by the time of the answer. By arrival, it would also count the work
// done after the window, and could exceed the device's capacity.
func (r loopRun) answered() float64 {
	return r.workPerSecond(func(c call) (time.Duration, bool) { return c.over, c.inTime })
}

func (r loopRun) missedShare() float64 {
	judged, missed := r.judged(), 0
	for _, c := range judged {
		if !c.inTime {
			missed++
		}
	}
	return float64(missed) / float64(len(judged))
}

// latencies are in microseconds, and leave out how late each call was made.
func (r loopRun) latencies() (samples []float64) {
	for _, c := range r.judged() {
		samples = append(samples, microseconds(c.over-c.made))
	}
	return samples
}

func (r loopRun) lastDeadline() time.Time {
	return r.start.Add(r.calls[len(r.calls)-1].arrival + r.timeout)
}
