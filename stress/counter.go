package stress

import (
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	counterLen = 300
	// counterStep is added in two launches, so half an op leaves an odd number.
	counterStep = 2
)

// A counter is a buffer that all of a rig's workers add to, by a slow read and
// write. Two adds that overlap lose one, and a read that overlaps one sees it in part.
type counter struct {
	buf *ops.Buffer[uint32]
	// add is marked short, and unmarkedAdd is not.
	add, unmarkedAdd ops.Op[ops.Void]
	graph            *graph.Graph // of add
	// most is raised before an add is submitted, and least once it is sure to run.
	least, most atomic.Int64
}

func newCounter(g *rig) (*counter, error) {
	buf, err := ops.Alloc[uint32](g.dev, counterLen)
	if err != nil {
		return nil, err
	}
	c, grid, one := &counter{buf: buf}, gridFor(counterLen), uint32(1)
	add := func(slow, quick *ops.Kernel) ops.Op[ops.Void] {
		return ops.Seq(
			slow.Launch(grid, buf, one, one, int32(counterLen), uint64(5*time.Microsecond)),
			quick.Launch(grid, buf, one, one, int32(counterLen)))
	}
	c.add, c.unmarkedAdd = add(g.slowAffine.Short(), g.affine.Short()), add(g.slowAffine, g.affine)
	c.graph, err = graph.Capture(g.dev, c.add)
	return c, err
}

// check takes what least was before the read was submitted.
func (c *counter) check(got []uint32, least int64) error {
	if len(got) == 0 {
		return checkData(got, counterLen)
	}
	adds, most := int64(got[0]/counterStep), c.most.Load()
	if adds < least || adds > most {
		return violation("wrong data: a shared buffer shows %d adds, want %d to %d", adds, least, most)
	}
	return checkData(got, counterLen, ramp{base: uint32(adds) * counterStep})
}

func (w *worker) addToShared() error {
	s := w.anyStyle()
	c := w.counters.of(s)
	op := oneOf(w.rng, c.add, c.unmarkedAdd)
	if w.rng.IntN(4) == 0 {
		op = c.graph.Replay()
	}
	c.most.Add(1)
	return issue(w, s, job[ops.Void]{op: op, placed: func(runs fate) {
		switch runs {
		case never:
			c.most.Add(-1)
		case surely:
			c.least.Add(1)
		}
	}})
}

func (w *worker) readShared() error {
	c := oneOf(w.rng, w.counters[:]...)
	return w.readCounter(c, c.buf.Download())
}

func (w *worker) readCounter(c *counter, read ops.Op[[]uint32]) error {
	least := c.least.Load()
	return issue(w, w.anyStyle(), job[[]uint32]{
		op: read, resolved: onSuccess(func(got []uint32) error { return c.check(got, least) }),
	})
}
