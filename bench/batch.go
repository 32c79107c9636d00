package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/ops"
)

// The batcher's settings, the same for a crowd and for a lone caller.
const (
	batchCallers = 4096
	batchWorkers = 8
)

var batchSizes = []int{1, 4, 16, 64, 128, 256}

// A scaleBatcher serves the requests of request_4096. An item's result is the factor
// that its batch used, for the caller to check the answer with.
type scaleBatcher = batch.Batcher[*payload, uint32]

// A batchRoom is the memory of one worker.
type batchRoom struct {
	payload // with room for the largest batch
	rig     *rig
	kernel  *ops.Kernel
	// model, if not nil, is the further work for a batch of so many rows.
	model func(rows int) voidOp
	x, y  map[int]*ops.Buffer[uint32] // by size
}

func (r *rig) newBatchRoom(seed, most int) (*batchRoom, error) {
	room := &batchRoom{
		payload: payload{in: make([]uint32, most*requestWords), out: make([]uint32, most*requestWords), random: *rand.NewPCG(uint64(seed), 2)},
		rig:     r, kernel: shortScale(r), x: map[int]*ops.Buffer[uint32]{}, y: map[int]*ops.Buffer[uint32]{},
	}
	for _, size := range batchSizes {
		var errX, errY error
		room.x[size], errX = ops.AllocUnzeroed[uint32](r.dev, size*requestWords)
		room.y[size], errY = ops.AllocUnzeroed[uint32](r.dev, size*requestWords)
		if err := errors.Join(errX, errY); err != nil {
			return nil, err
		}
	}
	return room, nil
}

func (room *batchRoom) serve(ctx context.Context, b *batch.Batch[*payload, uint32]) error {
	b.Read(func(i int, p *payload) error {
		copy(room.in[i*requestWords:], p.in)
		return nil
	})
	x, y, words, factor := room.x[b.Size()], room.y[b.Size()], b.Size()*requestWords, room.factor()
	scale := room.kernel.Launch(ops.Grid1D(words, requestWords), ops.In(x), y, factor, int32(words))
	if room.model != nil {
		scale = ops.Seq(room.model(b.Size()), scale)
	}
	if _, err := ops.Seq(x.Upload(room.in[:words]), scale, y.DownloadTo(room.out[:words])).Run(ctx, room.rig.dev); err != nil {
		return err
	}
	b.Answer(func(i int, p *payload) (uint32, error) {
		copy(p.out, room.out[i*requestWords:])
		return factor, nil
	})
	return nil
}

func (r *rig) newScaleBatcher(inline bool) (*scaleBatcher, error) {
	return r.newBatcher(batch.Config[*payload]{Workers: batchWorkers, Queue: batchCallers, Inline: inline}, nil)
}

func (r *rig) newBatcher(cfg batch.Config[*payload], model func(rows int) voidOp) (_ *scaleBatcher, err error) {
	cfg.MaxSize, cfg.Sizes = batchSizes[len(batchSizes)-1], batchSizes
	rooms := make([]*batchRoom, cfg.Workers)
	for i := range rooms {
		if rooms[i], err = r.newBatchRoom(i, cfg.MaxSize); err != nil {
			return nil, err
		}
		rooms[i].model = model
	}
	return batch.New(cfg, func(ctx context.Context, b *batch.Batch[*payload, uint32]) error {
		return rooms[b.Worker()].serve(ctx, b)
	})
}

// A batchCaller makes one request at a time, each with new input and its own deadline.
type batchCaller struct {
	payload
	batcher *scaleBatcher
	_       [64]byte // keeps neighbours off this cache line
}

func (c *batchCaller) request() error { return c.requestWithin(requestTimeout) }

func (c *batchCaller) requestWithin(timeout time.Duration) error {
	c.renew()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	factor, err := c.batcher.Run(ctx, &c.payload)
	cancel()
	if err != nil {
		return err
	}
	return c.check(unchanged.scaled(factor))
}

func (r *rig) batch4096() error {
	batcher, err := r.newScaleBatcher(true)
	if err != nil {
		return err
	}
	defer batcher.Close()
	callers := make([]batchCaller, batchCallers)
	for i := range callers {
		callers[i] = batchCaller{payload: newPayload(i), batcher: batcher}
	}
	library := func() (round, error) {
		return crowd(len(callers), r.window(requestWindow), func(i int, run race) error { return run(callers[i].request, nil) })
	}
	return r.withWorkers(func(workers rawWorkers) error {
		if err := r.findBestPlain(workers); err != nil {
			return err
		}
		if err := r.compare("batch_4096", perSecond, r.rounds, library, workers.plain(r.bestPlain, r.window(briefWindow))); err != nil {
			return err
		}
		stats := batcher.Stats()
		r.report.addValue("batch_4096_mean_size", float64(stats.Items)/float64(max(stats.Batches, 1)))
		return nil
	})
}

// A model of about the cost of a small text encoder, and the crowds that call it.
const (
	modelBatchTime, modelRowTime = 100 * time.Microsecond, 8 * time.Microsecond
	modelWorkers                 = 3
	peakCallers, surgeCallers    = 1024, 8192
	surgeTimeout                 = 20 * time.Millisecond
	surgeWindow                  = 750 * time.Millisecond
)

// batchOverload compares the answers that come in time when most callers cannot have one with
// those when all can. A caller whose request fails makes another at once.
func (r *rig) batchOverload() error {
	grid, err := fillingGrid(r.delay, 1)
	if err != nil {
		return err
	}
	batcher, err := r.newBatcher(batch.Config[*payload]{Workers: modelWorkers}, func(rows int) voidOp {
		return r.delay.Launch(grid, uint64(modelBatchTime+time.Duration(rows)*modelRowTime))
	})
	if err != nil {
		return err
	}
	defer batcher.Close()
	return r.compare("batch_overload", perSecond, min(r.rounds, 3),
		r.answersInTime(batcher, surgeCallers, surgeTimeout), r.answersInTime(batcher, peakCallers, requestTimeout))
}

func (r *rig) answersInTime(batcher *scaleBatcher, callers int, timeout time.Duration) side {
	return func() (round, error) {
		var made, answered atomic.Int64
		all, err := crowd(callers, r.window(surgeWindow), func(i int, run race) error {
			caller := batchCaller{payload: newPayload(i), batcher: batcher}
			return run(func() error {
				made.Add(1)
				err := caller.requestWithin(timeout)
				if errors.Is(err, context.DeadlineExceeded) {
					return nil
				}
				answered.Add(1)
				return err
			}, nil)
		})
		if err != nil {
			return round{}, err
		}
		return round{samples: []float64{all.samples[0] * float64(answered.Load()) / float64(made.Load())}}, nil
	}
}

// batchLatency's baseline is the library too: a client of request_latency, whose op is
// that of a batch of one.
func (r *rig) batchLatency() error {
	direct, err := r.newClients(1, shortRequest)
	if err != nil {
		return err
	}
	q := quota{count: r.count(4000)}
	sides := []side{q.timing(direct[0].request)}
	for _, inline := range []bool{true, false} {
		batcher, err := r.newScaleBatcher(inline)
		if err != nil {
			return err
		}
		defer batcher.Close()
		caller := &batchCaller{payload: newPayload(0), batcher: batcher}
		sides = append(sides, q.timing(caller.request))
	}
	all, err := r.alternate(quickRounds*r.rounds, sides...)
	if err != nil {
		return err
	}
	r.report.addPair("batch_latency", micros, all[1], all[0])
	r.report.addPair("batch_latency_not_inline", micros, all[2], all[0])
	return nil
}

// batchDelayError times a lone item from just before it is handed in until the function has it.
func (r *rig) batchDelayError() error {
	const delay = 100 * time.Microsecond
	batcher, err := batch.New(batch.Config[time.Time]{MaxSize: 2, MaxDelay: delay},
		func(_ context.Context, b *batch.Batch[time.Time, time.Duration]) error {
			b.Answer(func(_ int, sent time.Time) (time.Duration, error) { return time.Since(sent) - delay, nil })
			return nil
		})
	if err != nil {
		return err
	}
	defer batcher.Close()
	all, err := r.alternate(r.rounds, func() (turn round, err error) {
		for range r.count(400) {
			late, err := batcher.Run(r.ctx, time.Now())
			if err != nil {
				return turn, err
			}
			turn.samples = append(turn.samples, microseconds(late.Abs()))
		}
		return turn, nil
	})
	if err != nil {
		return err
	}
	r.report.addValue("batch_delay_error_us", all[0].median())
	r.report.addValue("batch_delay_error_p99_us", all[0].p99())
	return nil
}
