package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/cu"
)

// fewRounds is for the cases that have no target, and for rates that the device sets.
func (s *session) fewRounds() int { return min(s.rounds, 3) }

// variant repeats the main cases briefly, under the settings of the case.
func (r *rig) variant(name string) error {
	if err := r.briefLatencies(name); err != nil {
		return err
	}
	return r.plain(name+"_plain_256", plainGoroutines, r.fewRounds(), r.window(briefWindow))
}

// briefLatencies bounds its rounds in time, as a step may be a thousand times slower than usual.
func (r *rig) briefLatencies(name string) error {
	q := quota{count: r.count(4000), limit: r.window(briefWindow)}
	if err := r.emptyLatency(name+"_await_latency", r.fewRounds(), q); err != nil {
		return err
	}
	library, baseline, err := r.waiting(r.fewRounds(), q, always(time.Millisecond))
	if err == nil {
		r.report.addPair(name+"_wait_1ms_latency", micros, library, baseline)
	}
	return err
}

func (r *rig) busyCores() error {
	return r.onBusyCores(func() error { return r.briefLatencies("busy") })
}

// onBusyCores calls fn with a goroutine that never yields on every processor.
func (r *rig) onBusyCores(fn func() error) error {
	var (
		stop atomic.Bool
		hogs sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		hogs.Go(func() {
			for !stop.Load() {
				continue
			}
		})
	}
	defer hogs.Wait()
	defer stop.Store(true)
	defer context.AfterFunc(r.ctx, func() { stop.Store(true) })()
	return fn()
}

const longKernel = 30 * time.Millisecond

// besideLong times an empty kernel while long ones take all but one of the
// default lanes and hardware queues, and then all of them. The baseline has a
// stream for each kernel.
func (r *rig) besideLong() error {
	samples := r.count(3)
	long, short := r.delayFor(longKernel), r.running(r.empty.Launch(oneThread))
	for _, longs := range []int{7, 8} {
		library := func() (round, error) {
			var running []*voidFuture
			return timeBetween(samples,
				func() error { running = r.submitMany(long, longs); return nil },
				short,
				func() error { return awaitAll(running) })
		}
		if err := r.compare(fmt.Sprintf("beside_%d", longs), micros, r.fewRounds(), library, r.raw.besideLong(longs, samples)); err != nil {
			return err
		}
	}
	return nil
}

func (g *rawGPU) besideLong(longs, samples int) side {
	if g == nil {
		return nil
	}
	long, short := newRawLaunch(g.delay), newRawLaunch(g.empty)
	long.ns = uint64(longKernel)
	return func() (took round, err error) {
		err = g.onThread(func() error {
			return g.withStreams(1+longs, func(streams []cu.Stream) (err error) {
				onOthers := func(do func(cu.Stream) error) step {
					return func() (err error) {
						for _, s := range streams[1:] {
							err = errors.Join(err, do(s))
						}
						return err
					}
				}
				took, err = timeBetween(samples,
					onOthers(func(s cu.Stream) error { return g.Launch(s, &long.params) }),
					func() error { return g.launchAndSync(streams[0], short) },
					onOthers(g.Sync))
				return err
			})
		})
		return took, err
	}
}

// timeBetween runs three steps n times, and returns the microseconds of the middle one.
func timeBetween(n int, before, timed, after step) (round, error) {
	samples := make([]float64, n)
	for i := range samples {
		if err := before(); err != nil {
			return round{}, err
		}
		start := time.Now()
		err := timed()
		samples[i] = microseconds(time.Since(start))
		if err := errors.Join(err, after()); err != nil {
			return round{}, err
		}
	}
	return round{samples: samples}, nil
}
