package stress

import (
	"errors"

	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/ops"
)

// fillInSession fills b as another library would.
func (g *rig) fillInSession(s *ops.Session, b *ops.Buffer[uint32], value uint32) error {
	if g.cuda != nil {
		return g.cuda.fill(s, b, value)
	}
	elements, err := ops.Elements(s, b)
	ramp{base: value}.write(elements)
	return err
}

func (w *worker) sessionStep(r *recipe) error {
	v, value := w.anyVector(), w.rng.Uint32()
	g, b := w.rig, w.bufs[v]
	fill := func(s *ops.Session) (ops.Void, error) { return ops.Void{}, g.fillInSession(s, b, value) }
	r.add(ops.Raw("session fill", fill, b), setEffect(v, ramp{base: value}))
	return nil
}

// enqueueStep has a session launch the library's own kernels.
func (w *worker) enqueueStep(r *recipe) error {
	dst, src := w.twoVectors()
	mul, add := w.anyAffine()
	launches := ops.Seq(w.slowAffineOf(w.bufs[dst], w.n, mul, add), w.mixOf(dst, w.bufs[src], add))
	enqueue := func(s *ops.Session) (ops.Void, error) { return ops.Void{}, s.Enqueue(launches) }
	r.add(ops.Raw("session launches", enqueue, w.bufs[dst], ops.In(w.bufs[src])),
		func(m *world) { m[dst] = m[dst].affine(mul, add).mix(m[src], add) })
	return nil
}

func (w *worker) sessionOutput() error {
	g, n, value := w.rig, w.n, w.rng.Uint32()
	op := ops.Raw("session output", func(s *ops.Session) (*ops.Buffer[uint32], error) {
		scratch, err := ops.Scratch[uint32](s, n)
		if err != nil {
			return nil, err
		}
		out, err := ops.Output[uint32](s, n)
		if err != nil {
			return nil, err
		}
		return out, errors.Join(g.fillInSession(s, out, value), g.fillInSession(s, scratch, ^value))
	})
	return w.issueForBuffer(job[*ops.Buffer[uint32]]{op: op}, []ramp{{base: value}})
}

var errOnPurpose = errors.New("a session failed on purpose")

// sessionFailure has the steps before a session run, and those after it skipped.
func (w *worker) sessionFailure() error {
	r, err := w.recipeOf(allSteps, 1)
	if err != nil {
		return err
	}
	failure := oneOf(w.rng, errOnPurpose, future.ErrPanic)
	n := w.n
	r.add(ops.Raw("session failure", func(s *ops.Session) (ops.Void, error) {
		if _, err := ops.Output[uint32](s, n); err != nil {
			return ops.Void{}, err
		}
		if errors.Is(failure, future.ErrPanic) {
			panic(errOnPurpose)
		}
		return ops.Void{}, errOnPurpose
	}), nil)
	r.add(w.bufs[w.anyVector()].Fill(w.rng.Uint32()), nil)
	// Until the error is seen, the worker's later ops would fail too.
	s := w.sureStyle()
	s.scope, s.sequel = endless, oneOf(w.rng, awaits, selects, awaitsInCompany, awaitsDerived)
	return issue(w, s, job[ops.Void]{op: r.op(), failure: failure, placed: w.placing(r)})
}
