package bench

import (
	"context"
	"errors"
	"time"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	loadTimeout    = 50 * time.Millisecond
	loadLeadIn     = 100 * time.Millisecond
	overloadWindow = 1500 * time.Millisecond
	// loadWindow is that of the other loads with deadlines.
	loadWindow      = 800 * time.Millisecond
	underloadWindow = 3 * time.Second
	// capacityWork is about how long the kernels that measure capacity take together.
	capacityWork = 200 * time.Millisecond
)

// overload offers three times what the device can do. key gets the share of the device's
// time that ended in an answer in time, and drainKey how long it worked on for nobody.
func (r *rig) overload(key, drainKey string, window time.Duration, lengths func() durations, service service) error {
	run, capacity, err := r.offer(3, window, lengths, service)
	if err != nil {
		return err
	}
	if err := r.dev.WaitIdle(r.ctx); err != nil {
		return err
	}
	drain := max(0, time.Since(run.lastDeadline()))
	r.report.addValue(key, run.answered()/capacity)
	r.report.addValue(drainKey, drain.Seconds()*1e3)
	r.report.addValue(key+"_offered", run.offered()/capacity)
	r.report.addValue(key+"_capacity", capacity)
	return nil
}

func (r *rig) underload() error {
	run, capacity, err := r.offer(0.7, underloadWindow, always(time.Millisecond), launching(byRun))
	if err != nil {
		return err
	}
	r.report.addValue("underload_missed", run.missedShare())
	r.report.addValue("underload_offered", run.offered()/capacity)
	r.report.addValue("underload_p99_us", quantile(run.latencies(), 0.99))
	return nil
}

// offer runs kernels that fill the device, at a multiple of its capacity: the seconds of
// such kernels that it gets through in a second. That is just under 1 on a GPU, and
// more on the cpu device, whose lanes do not compete.
func (r *rig) offer(multiple float64, window time.Duration, lengths func() durations, service service) (run loopRun, capacity float64, err error) {
	serve, err := service(r)
	if err != nil {
		return run, 0, err
	}
	grid, err := fillingGrid(r.delay, 1)
	if err != nil {
		return run, 0, err
	}
	var (
		sample []time.Duration
		work   time.Duration
	)
	lanes, enough := r.dev.Info().Lanes, r.window(capacityWork)
	if r.raw == nil {
		enough *= time.Duration(lanes)
	}
	for next := lengths(); work < enough || len(sample) < lanes; {
		length := next()
		sample, work = append(sample, length), work+length
	}
	took, err := r.timeAtOnce(grid, sample)
	if err != nil {
		return run, 0, err
	}
	run, err = openLoop{
		perSecond: multiple * float64(len(sample)) / took.Seconds(),
		leadIn:    r.window(loadLeadIn), window: r.window(window), timeout: loadTimeout, lengths: lengths(),
	}.play(serve)
	return run, work.Seconds() / took.Seconds(), err
}

// fillingGrid takes every place that the device has for a block of the kernel, so many times
// over. Each block waits for the whole length, so however such kernels interleave,
// together they take the sum of their lengths.
func fillingGrid(kernel *ops.Kernel, waves int) (ops.Grid, error) {
	full, err := kernel.Occupancy(0)
	return ops.Grid{Blocks: [3]int{waves * full.Blocks, 1, 1}, Threads: [3]int{full.ThreadsPerBlock, 1, 1}}, err
}

// timeAtOnce times kernels that are all queued together and free to overlap. Where it
// can it goes round the library, which might otherwise lower its own mark.
func (r *rig) timeAtOnce(grid ops.Grid, lengths []time.Duration) (time.Duration, error) {
	if r.raw != nil {
		return r.raw.timeAtOnce(grid, lengths)
	}
	futures := make([]*voidFuture, len(lengths))
	start := time.Now()
	for i, length := range lengths {
		futures[i] = r.delay.Launch(grid, uint64(length)).Submit(context.Background(), r.dev)
	}
	err := awaitAll(futures)
	return max(time.Since(start), time.Microsecond), err
}

func (g *rawGPU) timeAtOnce(grid ops.Grid, lengths []time.Duration) (took time.Duration, err error) {
	const hardwareQueues = 8
	l := newRawLaunch(g.delay)
	l.params.Blocks[0], l.params.Threads[0] = uint32(grid.Blocks[0]), uint32(grid.Threads[0])
	err = g.onThread(func() error {
		return g.withStreams(hardwareQueues, func(streams []cu.Stream) error {
			// The first launch of a kernel is slow.
			err := g.launchAndSync(streams[0], l)
			start := time.Now()
			for i := 0; i < len(lengths) && err == nil; i++ {
				l.ns = uint64(lengths[i])
				err = g.Launch(streams[i%len(streams)], &l.params)
			}
			for _, s := range streams {
				err = errors.Join(err, g.Sync(s))
			}
			took = max(time.Since(start), time.Microsecond)
			return err
		})
	})
	return took, err
}
