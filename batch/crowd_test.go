package batch_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// A parcel is a caller's memory, which it reuses at once. The race detector objects if
// a batch touches it too late.
type parcel struct {
	in, out int
	seen    bool
}

func TestACrowdThatComesAndGoes(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 0))
		cfg := batch.Config[*parcel]{
			MaxSize: 3 + random.IntN(12), Workers: 1 + random.IntN(4), Queue: 1 + random.IntN(24), Inline: seed%2 == 0,
			Weight: func(p *parcel) int { return 1 + p.in%3 }, Urgent: func(p *parcel) bool { return p.in%7 == 0 },
		}
		if seed%4 >= 2 {
			keys := 1 + random.IntN(16)
			cfg.Key, cfg.MaxItems = func(p *parcel) any { return p.in % keys }, 1+random.IntN(8)
		}
		if seed%3 == 0 {
			cfg.MaxDelay = 50 * time.Microsecond
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runCrowd(t, seed, cfg) })
	}
}

func runCrowd(t *testing.T, seed uint64, cfg batch.Config[*parcel]) {
	const callers, calls = 24, 3000
	inputs := make([][]int, cfg.Workers) // unlocked, as no two running batches have one worker
	b := testdev.Must(batch.New(cfg, func(_ context.Context, b *batch.Batch[*parcel, int]) error {
		if b.Size() > cfg.MaxSize || b.Len() > cfg.Queue || cfg.MaxItems > 0 && b.Len() > cfg.MaxItems {
			t.Errorf("a batch has %d items and weighs %d", b.Len(), b.Size())
		}
		inputs[b.Worker()] = nil
		b.Read(func(_ int, p *parcel) error {
			if cfg.Key != nil && cfg.Key(p) != b.Key() {
				t.Errorf("an item of key %v is in a batch of key %v", cfg.Key(p), b.Key())
			}
			inputs[b.Worker()], p.seen = append(inputs[b.Worker()], p.in), true
			return nil
		})
		runtime.Gosched()
		b.Answer(func(i int, p *parcel) (int, error) {
			p.out = -inputs[b.Worker()][i]
			return p.out, nil
		})
		return nil
	}))(t)

	var crowd sync.WaitGroup
	var made, answered, refused atomic.Uint64
	for id := range uint64(callers) {
		crowd.Go(func() {
			random, p := rand.New(rand.NewPCG(seed, id+1)), new(parcel)
			for {
				*p = parcel{in: 1 + random.IntN(1<<30)}
				if made.Add(1) == calls {
					b.Close()
				}
				switch got, err := callSomehow(b, p, random); {
				case err == nil && got == -p.in && p.out == got:
					answered.Add(1)
				case errors.Is(err, devctx.ErrClosed):
					refused.Add(1)
					return
				case err == nil || p.out != 0 || p.seen && errors.Is(err, ops.ErrNotStarted):
					t.Errorf("%+v gave %d, %v", *p, got, err)
				}
			}
		})
	}
	crowd.Wait()
	s := b.Stats()
	if s.Queued != 0 || s.Running != 0 || s.Failed != 0 || answered.Load() == 0 || s.Items != answered.Load()+s.Abandoned ||
		made.Load() != s.Items+s.Dropped+s.Busy+refused.Load() {
		t.Errorf("of %d calls, %d were answered and %d came after Close; %+v", made.Load(), answered.Load(), refused.Load(), s)
	}
}

func callSomehow(b *batch.Batcher[*parcel, int], p *parcel, random *rand.Rand) (int, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if random.IntN(3) == 0 {
		go cancel()
	}
	submit := b.Submit
	switch random.IntN(4) {
	case 0, 1:
		return b.Run(ctx, p)
	case 2:
		submit = b.TrySubmit
	}
	f := submit(ctx, p)
	runtime.Gosched()
	if random.IntN(3) == 0 {
		f.Cancel()
	}
	return f.Await(ctx)
}

// With so few callers nobody comes later to wake a worker that was missed.
func TestNoItemIsLeftBesideAFreeWorker(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), testdev.Patience)
	defer cancel()
	for _, cfg := range []config{{MaxSize: 1, Queue: 1}, {MaxSize: 2, Workers: 2, Inline: true}, {MaxSize: 2, Workers: 2, MaxDelay: 1}} {
		b := start(t, cfg, doubleAll)
		for i := range 5000 {
			var others sync.WaitGroup
			others.Go(func() { b.Submit(ctx, 0).Cancel() })
			if got, err := b.Run(ctx, i); got != 2*i || err != nil {
				t.Fatalf("%+v: got %d, %v; want %d", cfg, got, err, 2*i)
			}
			others.Wait()
		}
	}
}

// BenchmarkCrowd is the batcher's own cost, with no device: each caller has a deadline.
func BenchmarkCrowd(b *testing.B) {
	for _, c := range []struct {
		callers int
		inline  bool
	}{{1, false}, {1, true}, {4096, true}} {
		b.Run(fmt.Sprintf("callers=%d/inline=%t", c.callers, c.inline), func(b *testing.B) {
			batcher := testdev.Must(batch.New(config{MaxSize: 256, Workers: 8, Queue: c.callers, Inline: c.inline}, doubleAll))(b)
			defer batcher.Close()
			b.ReportAllocs()
			var crowd sync.WaitGroup
			for id := range c.callers {
				crowd.Go(func() {
					for i := id; i < b.N; i += c.callers {
						ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
						if got, err := batcher.Run(ctx, i); got != 2*i {
							b.Errorf("got %d, %v; want %d", got, err, 2*i)
						}
						cancel()
					}
				})
			}
			crowd.Wait()
		})
	}
}
