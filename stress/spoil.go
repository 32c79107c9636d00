package stress

// The ops here fail, or depend on one that fails, and nobody looks at their futures for a while.

import (
	"context"
	"errors"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/ops"
)

// A mishap is a failure that nobody has seen, and the ops that must fail for it.
type mishap struct {
	w       *worker
	cause   error
	futures []*future.Future[ops.Void]
	// spoiled is a vector that the last of those ops was to write.
	spoiled int
}

// submit does not look at the op's future, since that would receive the error.
func (m *mishap) submit(op ops.Op[ops.Void]) *future.Future[ops.Void] {
	f := op.Submit(context.Background(), m.w.target())
	m.w.ledgerOf(m.w.rig).submitted++
	m.futures = append(m.futures, f)
	return f
}

// begin fails an op that was to write the spoiled vector.
func (m *mishap) begin() {
	w, buf := m.w, m.w.bufs[m.spoiled]
	mul, add := w.anyAffine()
	write := w.slowAffineOf(buf, w.n, mul, add)
	failing := ops.Raw("session failure", func(*ops.Session) (ops.Void, error) { return ops.Void{}, errOnPurpose })
	switch w.rng.IntN(3) {
	case 0:
		m.cause = devctx.ErrInvalid
		m.submit(buf.Upload(make([]uint32, w.n-1)))
	case 1:
		m.cause = errOnPurpose
		m.submit(ops.Seq(write, failing, buf.Fill(add)))
		w.worlds.apply(surely, affineEffect(m.spoiled, mul, add))
	default:
		m.cause = errOnPurpose
		m.submit(write.After(m.submit(ops.Seq(w.delay.Launch(oneThread, w.pause()), failing))))
	}
}

// spoil checks that a failure reaches whoever reads what the failed op was to write, and then nobody else.
func (w *worker) spoil() error {
	fresh, err := ops.Alloc[uint32](w.dev, w.n)
	if err != nil {
		return err
	}
	defer fresh.Free()
	first, second := w.twoVectors()
	m := &mishap{w: w, spoiled: first}
	m.begin()
	if w.rng.IntN(2) == 0 {
		// This op is skipped. Its first step would have made zeroing the new buffer needless.
		m.submit(ops.Seq(fresh.Fill(1), w.mixOf(second, w.bufs[first], 1)))
		m.spoiled = second
		if w.rng.IntN(2) == 0 {
			err = w.overwrite(first)
		}
	}
	if err == nil && w.rng.IntN(4) > 0 {
		err = m.read()
	}
	if err := errors.Join(err, m.receive()); err != nil {
		return err
	}
	// The worker's later ops show that the vectors are usable again, and that no skipped op had an effect.
	return issue(w, w.anyStyle(), job[[]uint32]{op: fresh.Download(), resolved: w.expecting([]ramp{{}})})
}

// overwrite makes a spoiled vector clean, though the error is still unseen.
func (w *worker) overwrite(v int) error {
	data, r := randomRamp(w.rng), new(recipe)
	r.add(w.bufs[v].Upload(data.make(w.n)), setEffect(v, data))
	if err := w.cook(inPassing, r); err != nil {
		return err
	}
	return issue(w, plainly, job[[]uint32]{op: w.bufs[v].Download(), resolved: w.expecting([]ramp{data})})
}

// read wants a download of the spoiled vector to fail unstarted.
func (m *mishap) read() error {
	w := m.w
	j := job[[]uint32]{op: w.bufs[m.spoiled].Download(), refusal: m.cause}
	if w.rng.IntN(2) == 0 {
		j.submit = func(ctx context.Context) *future.Future[[]uint32] {
			f := j.op.Submit(ctx, w.target())
			<-f.Done()
			return f
		}
	}
	return issue(w, plainly, j)
}

// receive looks at the futures only once all have resolved. Until then, a skipped op could still come to run.
func (m *mishap) receive() (wrong error) {
	for _, f := range m.futures {
		<-f.Done()
	}
	for _, f := range m.futures {
		_, err := f.Result()
		m.w.ledgerOf(m.w.rig).resolved(never, err)
		if !errors.Is(err, m.cause) && !m.w.closedBy(err) {
			wrong = violation("an op that depends on one that failed unseen gave %v, want %v", err, m.cause)
		}
	}
	return wrong
}

// freeSpoiled checks that a new buffer is clean, though it may have the memory of one that is still spoiled.
func (w *worker) freeSpoiled() error {
	old, err := ops.Alloc[uint32](w.dev, w.n)
	if err != nil {
		return err
	}
	m := &mishap{w: w, cause: devctx.ErrInvalid}
	m.submit(old.Upload(nil))
	old.Free()
	next, err := ops.Alloc[uint32](w.dev, w.n)
	if err == nil {
		err = issue(w, plainly, job[[]uint32]{op: next.Download(), resolved: w.expecting([]ramp{{}})})
		next.Free()
	}
	return errors.Join(err, m.receive())
}
