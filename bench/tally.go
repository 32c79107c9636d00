package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// prebuiltOps is how many ops each goroutine cycles through.
const prebuiltOps = 4

// A tallyLoad is the work of the fused cases. Each goroutine adds random amounts
// to its own buffer with two kernels, and keeps the sum that the device must match.
type tallyLoad struct {
	*rig
	kernels       [2]*ops.Kernel // the second adds twice its argument
	launchesPerOp int
	talliers      []*tallier
}

type tallier struct {
	load     *tallyLoad
	total    *ops.Buffer[uint64]
	want     uint64
	random   rand.PCG
	prebuilt [prebuiltOps]tallyOp
	turn     int
	_        [64]byte // keeps neighbours off this cache line
}

type tallyOp struct {
	op   voidOp
	adds uint64
}

// newTallyLoad marks single launches short. A Seq is fused without the mark.
func (r *rig) newTallyLoad(goroutines, launchesPerOp int) (*tallyLoad, error) {
	load := &tallyLoad{rig: r, kernels: [2]*ops.Kernel{r.tally, r.tally2}, launchesPerOp: launchesPerOp}
	if launchesPerOp == 1 {
		load.kernels = [2]*ops.Kernel{r.tally.Short(), r.tally2.Short()}
	}
	for i := range goroutines {
		total, err := ops.Alloc[uint64](r.dev, 1)
		if err != nil {
			return nil, err
		}
		t := &tallier{load: load, total: total}
		t.random.Seed(uint64(i), 1)
		for j := range t.prebuilt {
			t.prebuilt[j] = t.freshOp()
		}
		load.talliers = append(load.talliers, t)
	}
	return load, nil
}

func (t *tallier) launch() tallyOp {
	bits := t.random.Uint64()
	which, amount := bits&1, 1+bits>>24
	return tallyOp{t.load.kernels[which].Launch(oneThread, t.total, amount), amount << which}
}

func (t *tallier) freshOp() tallyOp {
	if t.load.launchesPerOp == 1 {
		return t.launch()
	}
	steps := make([]ops.Step, t.load.launchesPerOp)
	var adds uint64
	for i := range steps {
		next := t.launch()
		steps[i] = next.op
		adds += next.adds
	}
	return tallyOp{ops.Seq(steps...), adds}
}

func (t *tallier) prebuiltOp() tallyOp {
	t.turn++
	return t.prebuilt[t.turn%prebuiltOps]
}

// side measures the launches per second of the first n goroutines.
func (l *tallyLoad) side(ctx context.Context, n int, window time.Duration, next func(*tallier) tallyOp) side {
	var opsPerSecond side = func() ([]float64, error) {
		return crowd(n, window, func(i int, run race) error {
			t := l.talliers[i]
			return run(func() error {
				work := next(t)
				t.want += work.adds
				_, err := work.op.Run(ctx, l.dev)
				return err
			}, nil)
		})
	}
	return opsPerSecond.mapped(func(rate float64) float64 { return rate * float64(l.launchesPerOp) })
}

func (l *tallyLoad) verify() error {
	for i, t := range l.talliers {
		got, err := t.total.Download().Run(l.ctx, l.dev)
		if err != nil {
			return err
		}
		if got[0] != t.want {
			return fmt.Errorf("%w: goroutine %d's total is %d, not %d: a launch was lost or repeated", errWrongResult, i, got[0], t.want)
		}
	}
	return nil
}
