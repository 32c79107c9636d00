package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// A desk serves checked requests from any number of goroutines, and lends each its memory.
type desk struct {
	*rig
	in       []uint32         // every request sends the start of this
	spare    chan *deskMemory // oldest first, as a cancelled op may still be using the latest
	requests atomic.Uint64
}

type deskMemory struct {
	x, y *ops.Buffer[uint32]
	out  []uint32
}

// A question is a request to a desk: an upload, a launch of slow_scale and a download.
type question struct {
	grid     ops.Grid
	length   time.Duration
	up, down int // words
	urgent   bool
}

// smallQuestion is 1 KiB each way, and one block.
func smallQuestion(length time.Duration) question {
	return question{grid: requestGrid, length: length, up: requestWords, down: requestWords}
}

// newDesk has memory ready for so many requests at once. Any more wait for theirs.
func (r *rig) newDesk(requests, words int) (*desk, error) {
	d := &desk{rig: r, in: make([]uint32, words), spare: make(chan *deskMemory, requests)}
	for i := range d.in {
		d.in[i] = uint32(2*i + 1)
	}
	var touching sync.WaitGroup
	defer touching.Wait()
	for range requests {
		x, y, err := r.allocatePair(words)
		if err != nil {
			return nil, err
		}
		m := &deskMemory{x, y, make([]uint32, words)}
		// Otherwise the first download to each page would pay for a fault.
		touching.Go(func() { copy(m.out, d.in) })
		d.spare <- m
	}
	return d, nil
}

// ask checks only a sample of a large answer, since the check counts against the deadline.
func (d *desk) ask(ctx context.Context, q question) error {
	const mostChecked = 16 << 10
	var m *deskMemory
	select {
	case m = <-d.spare:
		defer func() { d.spare <- m }()
	case <-ctx.Done():
		return ctx.Err()
	}
	x, y, computed := firstOf(m.x, q.up), firstOf(m.y, q.down), min(q.up, q.down)
	factor := uint32(2*d.requests.Add(1) + 1)
	op := ops.Seq(
		x.Upload(d.in[:q.up]),
		d.slowScale.Launch(q.grid, ops.In(x), y, factor, int32(computed), uint64(q.length)),
		y.DownloadTo(m.out[:q.down]))
	if q.urgent {
		op = op.Urgent()
	}
	if err := byRun(ctx, op, d.dev); err != nil {
		return err
	}
	for i := computed - 1; i >= 0; i -= 1 + (computed-1)/mostChecked {
		if want := d.in[i]*factor + 1; m.out[i] != want {
			return fmt.Errorf("%w: word %d of an answer is %d, not %d", errWrongResult, i, m.out[i], want)
		}
	}
	return nil
}

func (d *desk) asking(q question) func(context.Context) error {
	return func(ctx context.Context) error { return d.ask(ctx, q) }
}

// drawScale is like draw, but makes each doubling as likely as any other.
func (b between) drawScale(random *rand.PCG) int {
	fraction := float64(random.Uint64()>>11) / (1 << 53)
	return min(b.most, int(float64(b.least)*math.Pow(float64(b.most+1)/float64(b.least), fraction)))
}
