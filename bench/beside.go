package bench

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
)

// The beside cases time a tiny op while a crowd of goroutines runs long kernels.
const (
	neighbours      = 32
	neighbourKernel = 5 * time.Millisecond
	// fillingBlock is how soon a kernel that fills the device makes room for an urgent one.
	fillingBlock = 100 * time.Microsecond

	probesPerSecond = 500
	besideWindow    = time.Second
)

func (r *rig) shortOp() voidOp { return r.empty.Short().Launch(oneThread) }

func (r *rig) urgentOp() voidOp { return r.empty.Launch(oneThread).Urgent() }

func (r *rig) besideShort() error {
	return r.beside("beside_short", r.delayFor(neighbourKernel), r.shortOp(), r.dev)
}

func (r *rig) besideStream() error {
	stream, err := r.dev.NewStream(0)
	if err != nil {
		return err
	}
	return errors.Join(r.beside("beside_stream", r.delayFor(neighbourKernel), r.shortOp(), stream), stream.Close())
}

func (r *rig) besideUrgent() error {
	grid, err := fillingGrid(r.delay, int(neighbourKernel/fillingBlock))
	if err != nil {
		return err
	}
	return r.beside("beside_urgent", r.delay.Launch(grid, uint64(fillingBlock)), r.urgentOp(), r.dev)
}

// beside runs probe in an open loop: one at a time, it would mostly sample the moments
// when it is quick. The rate of the long ops shows what was taken from them.
func (r *rig) beside(name string, long, probe voidOp, on devctx.Target) error {
	var (
		crowd sync.WaitGroup
		stop  atomic.Bool
		longs atomic.Int64
		errs  [neighbours]error
	)
	start := time.Now()
	for i := range errs {
		crowd.Go(func() {
			for more := true; more; more = errs[i] == nil && !stop.Load() {
				errs[i] = r.run(long)
				longs.Add(1)
			}
		})
	}
	run, err := openLoop{
		perSecond: probesPerSecond, leadIn: r.window(loadLeadIn), window: r.window(besideWindow),
		timeout: requestTimeout, lengths: always(0)(),
	}.play(func(ctx context.Context, _ time.Duration) error {
		_, err := probe.Run(ctx, on)
		return err
	})
	stop.Store(true)
	crowd.Wait()
	took := time.Since(start)
	if err := cmp.Or(err, cmp.Or(errs[:]...)); err != nil {
		return err
	}
	latencies := run.latencies()
	r.report.addValue(name+"_us", quantile(latencies, 0.5))
	r.report.addValue(name+"_p99_us", quantile(latencies, 0.99))
	r.report.addValue(name+"_long_per_s", float64(longs.Load())/microseconds(took)*1e6)
	return nil
}
