package stress

// The ops here have the form that a provider may send in one graph with other workers' ops: small uploads,
// launches that are not marked short, and small downloads. Some share their buffers. So ops
// in one batch may depend on one another through any of the three parts, and must then not run side by side.

import (
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

// A habitual recipe is one that a worker has captured, to replay again and again.
type habitual struct {
	*recipe
	graph *graph.Graph
}

var servingSteps = menu[stepper]{{3, (*worker).slowStep}, {1, (*worker).unmarkedMixStep}}

func (w *worker) unmarkedMixStep(r *recipe) error {
	dst, src := w.twoVectors()
	salt := w.rng.Uint32()
	r.add(w.mix.Launch(gridFor(w.n), w.bufs[dst], ops.In(w.bufs[src]), salt, int32(w.n)),
		func(m *world) { m[dst] = m[dst].mix(m[src], salt) })
	return nil
}

func (w *worker) replayStep(r *recipe) error {
	if w.habitual.graph == nil {
		captured, err := w.recipeOf(servingSteps, 1+w.rng.IntN(3))
		if err != nil {
			return err
		}
		g, err := graph.Capture(w.dev, captured.op())
		if err != nil {
			return err
		}
		w.habitual = habitual{captured, g}
	}
	r.add(w.habitual.graph.Replay(), w.habitual.apply)
	return nil
}

func (w *worker) serve() error {
	var steps []stepper
	for range oneOf(w.rng, 0, 1, 1, 2) {
		steps = append(steps, (*worker).uploadStep)
	}
	for range oneOf(w.rng, 1, 1, 1, 2, 3) {
		steps = append(steps, servingSteps.pick(w.rng))
	}
	if w.rng.IntN(6) == 0 {
		steps[len(steps)-1] = (*worker).replayStep
	}
	r := new(recipe)
	for _, step := range steps {
		if err := step(w, r); err != nil {
			return err
		}
	}
	if w.rng.IntN(3) == 0 {
		return w.cook(w.anyStyle(), r)
	}
	v := w.anyVector()
	return issue(w, w.anyStyle(), job[[]uint32]{
		op: ops.Then(r.op(), w.bufs[v].Download()), placed: w.placing(r), resolved: w.expecting(w.after(r, v)), abandoned: func() {},
	})
}

// serveShared reads a buffer that other workers add to, with a kernel whose output is new memory.
func (w *worker) serveShared() error {
	out, err := ops.Alloc[uint32](w.dev, counterLen)
	if err != nil {
		return err
	}
	defer out.Free()
	c := oneOf(w.rng, w.counters[:]...)
	read := w.mix.Launch(gridFor(counterLen), out, ops.In(c.buf), uint32(0), int32(counterLen))
	return w.readCounter(c, ops.Then(read, out.Download()))
}

// scratchLen is the length of a buffer that all of a rig's workers use as their own, since ops on it never overlap.
const scratchLen = 64

// serveOnScratch may leave out the upload or the download, so that its launch can be next to another op's.
func (w *worker) serveOnScratch() error {
	data := randomRamp(w.rng)
	mul, add := w.anyAffine()
	op := w.affineOf(w.scratch, mul, add)
	uploads := w.rng.IntN(4) > 0
	if uploads {
		op = ops.Seq(w.scratch.Upload(data.make(scratchLen)), op)
	}
	if !uploads || w.rng.IntN(3) == 0 {
		return issue(w, w.anyStyle(), job[ops.Void]{op: op})
	}
	return issue(w, w.anyStyle(), job[[]uint32]{
		op:       ops.Then(op, w.scratch.Download()),
		resolved: onSuccess(func(got []uint32) error { return checkData(got, scratchLen, data.affine(mul, add)) }),
	})
}
