package stress

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuasync/gpuasync/blas"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs")

// A soakService answers requests whose sizes rise and fall, with kernels that are loaded anew now and then.
type soakService struct {
	dev      *devctx.Device
	began    time.Time
	period   time.Duration
	affine   atomic.Pointer[ops.Kernel]
	answered atomic.Int64
}

// reload leaves the old module to the garbage collector, as requests may still have its kernel.
func (s *soakService) reload(ctx context.Context) error {
	module, err := ops.Load(ctx, s.dev, testdev.Source())
	if err != nil {
		return err
	}
	affine, err := module.Kernel("affine")
	s.affine.Store(affine)
	return err
}

// words sweeps from about 1 KiB to 32 MiB and back in each period.
func (s *soakService) words(rng *rand.Rand) int {
	phase := math.Abs(2*math.Mod(float64(time.Since(s.began))/float64(s.period), 1) - 1)
	return int(math.Exp2(8 + 13*(1-phase) + 2*rng.Float64()))
}

func (s *soakService) request(ctx context.Context, rng *rand.Rand) error {
	n := s.words(rng)
	x, err := ops.AllocWait[uint32](ctx, s.dev, n)
	if err != nil {
		return err
	}
	defer x.Free()
	want, affine := rng.Uint32(), s.affine.Load()
	steps := []ops.Step{x.Fill(want)}
	for range 1 + rng.IntN(8) {
		add := rng.Uint32()
		steps, want = append(steps, affine.Launch(ops.Grid1D(n, 256), x, uint32(3), add, int32(n))), want*3+add
	}
	work, on := ops.Seq(steps...), devctx.Target(s.dev)
	switch rng.IntN(200) {
	case 0:
		g, err := graph.Capture(s.dev, work)
		if err != nil {
			return err
		}
		defer g.Close()
		work = g.Replay()
	case 1:
		stream, err := s.dev.NewStream(0)
		if err != nil {
			return err
		}
		defer stream.Close()
		on = stream
	case 2, 3, 4, 5:
		return s.multiply(ctx, rng)
	}

	got := make([]uint32, 1)
	if rng.IntN(2) == 0 {
		got, err = ops.Then(work, x.Range(max(0, n-1<<16), n).Download()).Run(ctx, on)
	} else {
		err = s.throughHost(ctx, on, work, x, got)
	}
	if err == nil && got[0] != want {
		return violation("an answer is %d, want %d", got[0], want)
	}
	return err
}

func (s *soakService) throughHost(ctx context.Context, on devctx.Target, work ops.Step, x *ops.Buffer[uint32], last []uint32) error {
	host, err := ops.AllocHost[uint32](s.dev, x.Len())
	if err != nil {
		return err
	}
	defer host.Free()
	if _, err := ops.Seq(work, ops.Copy(host, x)).Run(ctx, on); err != nil {
		return err
	}
	return host.Range(x.Len()-1, x.Len()).Peek(last)
}

func (s *soakService) multiply(ctx context.Context, rng *rand.Rand) error {
	m, k := 1+rng.IntN(128), 1+rng.IntN(1024)
	a, errA := ops.Alloc[float32](s.dev, m*k)
	defer a.Free()
	c, errC := ops.Alloc[float32](s.dev, m*m)
	defer c.Free()
	if err := errors.Join(errA, errC); err != nil {
		return err
	}
	product := blas.Gemm(blas.Shape{M: m, N: m, K: k, TransB: true}, 1, a, a, 0, c)
	got, err := ops.Then(ops.Seq(a.Fill(1), product), c.Download()).Run(ctx, s.dev)
	if err == nil && (slices.Min(got) != float32(k) || slices.Max(got) != float32(k)) {
		return violation("a product of %d ones is from %v to %v", k, slices.Min(got), slices.Max(got))
	}
	return err
}

// A footprint is the most that was held during a period.
type footprint struct{ resident, pinned, device int64 }

func (f footprint) String() string {
	return fmt.Sprintf("resident %s, pinned %s, device %s", mebibytes(f.resident), mebibytes(f.pinned), mebibytes(f.device))
}

func (s *soakService) measure(most footprint) footprint {
	rss, _ := residentBytes()
	stats := s.dev.Stats()
	return footprint{max(most.resident, rss), max(most.pinned, stats.PinnedBytes), max(most.device, stats.ReservedBytes)}
}

func TestSoak(t *testing.T) {
	const clients, periods, samples, reloadEvery = 16, 10, 100, 20
	if *soakFor == 0 {
		t.Skip("give -soak a duration")
	}
	s := &soakService{dev: testdev.Open(t, testdev.Name()), began: time.Now(), period: *soakFor / periods}
	if err := s.reload(t.Context()); err != nil {
		t.Fatal(err)
	}
	var stopping atomic.Bool
	serving, ctx := errgroup.WithContext(t.Context())
	for client := range uint64(clients) {
		serving.Go(func() (err error) {
			for rng := rand.New(rand.NewPCG(1, client)); err == nil && !stopping.Load(); s.answered.Add(1) {
				err = s.request(ctx, rng)
			}
			return err
		})
	}
	var early, late footprint
	var err error
	for period := 0; period < periods && err == nil && ctx.Err() == nil; period++ {
		var most footprint
		for i := 1; i <= samples && err == nil; i++ {
			time.Sleep(time.Until(s.began.Add(s.period * time.Duration(period*samples+i) / samples)))
			most = s.measure(most)
			if period < periods/2 {
				early = s.measure(early)
			} else {
				late = s.measure(late)
			}
			if i%reloadEvery == 0 {
				err = s.reload(ctx)
			}
		}
		cHeap, _ := cHeapBytes()
		stats := s.dev.Stats()
		t.Logf("%4.0fs, %d requests: at most %v; now Go heap %s, C heap %s, %d modules, %d lanes", time.Since(s.began).Seconds(),
			s.answered.Load(), most, mebibytes(liveHeap()), mebibytes(cHeap), stats.Modules, stats.Lanes)
	}
	stopping.Store(true)
	if err := errors.Join(serving.Wait(), err); err != nil {
		t.Fatal(err)
	}
	grew := func(from, to int64) bool { return to > from+from/4+32<<20 }
	if grew(early.resident, late.resident) || grew(early.pinned, late.pinned) || grew(early.device, late.device) {
		t.Errorf("memory did not level off: %v in the first half, and %v in the second", early, late)
	}
	runtime.GC()
	time.Sleep(spareLife)
	t.Logf("after %v idle: %v", spareLife, s.measure(footprint{}))
}
