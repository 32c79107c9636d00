package stress

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

// A fleeting buffer is new, gets one op from each of a few workers at about the same time, and is then
// read and freed. Each of these visits sets a bit of its own in words that must begin as zeros.
type fleeting struct {
	buf           *ops.Buffer[uint32]
	visits, width int // the buffer has a row of width words for each visit
	// byRow says that a visit writes only its own row. Otherwise it adds to every word.
	byRow bool
	// firstBit differs between buffers, to expose what an earlier one left in the memory.
	firstBit int

	// A visit's bit is in possible before its op is submitted, and in sure once the op is bound to run.
	possible, sure atomic.Uint32
	finished       atomic.Int32 // visits
}

const mostVisits = 8

// A board offers a rig's workers the fleeting buffer that has visits left.
type board struct {
	mu      sync.Mutex
	current *fleeting // mu; may be nil
	begun   int       // mu; visits to current
}

func (b *board) nextVisit(w *worker) (_ *fleeting, index int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current == nil {
		if b.current, err = newFleeting(w); err != nil {
			return nil, 0, err
		}
		b.begun = 0
	}
	f := b.current
	b.begun++
	if b.begun == f.visits {
		b.current = nil
	}
	return f, b.begun - 1, nil
}

// clear follows the end of the round's workers.
func (b *board) clear() {
	if b.current != nil {
		b.current.buf.Free()
		b.current = nil
	}
}

func newFleeting(w *worker) (_ *fleeting, err error) {
	f := &fleeting{
		visits: 2 + w.rng.IntN(mostVisits-1), width: oneOf(w.rng, 1, 3, 64, 64, 1000, 5000),
		byRow: w.rng.IntN(2) == 0, firstBit: w.rng.IntN(32 - mostVisits),
	}
	if f.buf, err = ops.Alloc[uint32](w.dev, f.visits*f.width); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *fleeting) bit(visit int) uint32 { return 1 << (f.firstBit + visit) }

// visitFleeting makes one visit. The worker that finishes the last visit checks the buffer and frees it.
func (w *worker) visitFleeting() error {
	f, index, err := w.board.nextVisit(w)
	if err != nil {
		return err
	}
	err = w.visit(f, index)
	if int(f.finished.Add(1)) < f.visits {
		return err
	}
	defer f.buf.Free()
	if err != nil {
		return err
	}
	return issue(w, w.sureStyle(), f.reading(ops.Seq(), 0))
}

func (w *worker) visit(f *fleeting, index int) error {
	if w.rng.IntN(8) == 0 {
		return issue(w, w.anyStyle(), f.reading(ops.Seq(), 0))
	}
	bit, words := f.bit(index), f.buf
	if f.byRow {
		words = words.Range(index*f.width, (index+1)*f.width)
	}
	write := w.affineOf(words, 1, bit)
	switch how := w.rng.IntN(16); {
	case how < 6 && f.byRow:
		write = oneOf(w.rng, words.Fill(bit), words.Upload(ramp{base: bit}.make(f.width)))
	case how == 6:
		write = w.slowAffineOf(words, words.Len(), 1, bit)
	case how == 7:
		launch := write
		write = ops.Raw("session launch", func(s *ops.Session) (ops.Void, error) { return ops.Void{}, s.Enqueue(launch) }, words)
	case how == 8:
		g, err := graph.Capture(w.dev, write)
		if err != nil {
			return err
		}
		defer g.Close()
		write = g.Replay()
	}

	f.possible.Or(bit)
	placed := func(runs fate) {
		switch runs {
		case never:
			f.possible.And(^bit)
		case surely:
			f.sure.Or(bit)
		}
	}
	if w.rng.IntN(4) > 0 {
		return issue(w, w.anyStyle(), job[ops.Void]{op: write, placed: placed})
	}
	j := f.reading(write, bit)
	j.placed = placed
	return issue(w, w.anyStyle(), j)
}

// reading is a job that downloads the buffer after first, which sets the bits in own.
func (f *fleeting) reading(first ops.Op[ops.Void], own uint32) job[[]uint32] {
	sure := f.sure.Load() | own
	return job[[]uint32]{
		op:       ops.Then(first, f.buf.Download()),
		resolved: onSuccess(func(got []uint32) error { return f.check(got, sure) }),
	}
}

// check takes the bits that were sure before the read was submitted.
func (f *fleeting) check(got []uint32, sure uint32) error {
	if len(got) != f.visits*f.width {
		return checkData(got, f.visits*f.width)
	}
	shown, rowWidth := uint32(0), len(got)
	if f.byRow {
		rowWidth = f.width
	}
	visit := 0
	for row := range slices.Chunk(got, rowWidth) {
		want := row[0]
		if f.byRow {
			want &= f.bit(visit)
		}
		if err := checkData(row, rowWidth, ramp{base: want}); err != nil {
			return err
		}
		shown |= want
		visit++
	}
	if lost, extra := sure&^shown, shown&^f.possible.Load(); lost|extra != 0 {
		return violation("wrong data: a new, shared buffer lacks %d writes, and shows %d that never ran (%#x, by row %t)",
			bits.OnesCount32(lost), bits.OnesCount32(extra), shown, f.byRow)
	}
	return nil
}
