package stress

import (
	"github.com/gpuasync/gpuasync/ops"
)

// vectors are a worker's buffers, all of length n.
type vectors struct {
	n      int
	bufs   [deviceVectors]*ops.Buffer[uint32]
	arena  *ops.Buffer[uint32] // what bufs are the parts of, or nil
	host   *ops.HostBuffer[uint32]
	worlds worlds // nil without buffers

	habitual habitual
}

func (w *worker) allocVectors() (err error) {
	// The longest is more than a waiter copies out for itself.
	w.n = oneOf(w.rng, 2, 7, 64, 64, 257, 257, 1000, 4099, 17_000)
	if w.round.kind == serving {
		w.n = oneOf(w.rng, 7, 64, 257)
	}
	if w.rng.IntN(2) == 0 {
		err = w.splitArena()
	} else {
		for i := 0; i < len(w.bufs) && err == nil; i++ {
			w.bufs[i], err = ops.Alloc[uint32](w.dev, w.n)
		}
	}
	if err != nil {
		return err
	}
	if w.host, err = ops.AllocHost[uint32](w.dev, w.n); err == nil {
		w.worlds = worlds{{}}
	}
	return err
}

func (v *vectors) freeVectors() {
	for _, b := range v.bufs {
		b.Free()
	}
	v.arena.Free()
	v.host.Free()
	if v.habitual.graph != nil {
		v.habitual.graph.Close()
	}
}

func gridFor(n int) ops.Grid { return ops.Grid1D(min(n, 1<<16), 256) }

// A recipe is steps to be composed into one op, and their effect on the model.
type recipe struct {
	steps   []ops.Step
	effects []func(*world)
	// cleanups run as soon as the op has been submitted or captured.
	cleanups []func()
}

func (r *recipe) add(step ops.Step, effect func(*world)) {
	r.steps = append(r.steps, step)
	if effect != nil {
		r.effects = append(r.effects, effect)
	}
}

func (r *recipe) op() ops.Op[ops.Void] { return ops.Seq(r.steps...) }

func (r *recipe) apply(to *world) {
	for _, effect := range r.effects {
		effect(to)
	}
}

func (r *recipe) cleanUp() {
	for _, cleanup := range r.cleanups {
		cleanup()
	}
}

// placing is the placed function of a job made of r.
func (w *worker) placing(r *recipe) func(fate) {
	return func(runs fate) {
		w.worlds.apply(runs, r.apply)
		r.cleanUp()
	}
}

func (w *worker) cook(s style, r *recipe) error {
	return issue(w, s, job[ops.Void]{op: r.op(), placed: w.placing(r)})
}

// A stepper adds to a recipe.
type stepper func(*worker, *recipe) error

var (
	launchSteps = menu[stepper]{{4, (*worker).affineStep}, {4, (*worker).mixStep}}

	capturableSteps = append(menu[stepper]{
		{3, (*worker).slowStep}, {1, (*worker).fillStep}, {2, (*worker).copyStep},
		{1, (*worker).halvesStep}, {1, (*worker).temporaryStep}, {1, (*worker).sessionStep},
		{3, (*worker).spanStep}, {1, (*worker).castStep}, {1, (*worker).rowsStep},
		{2, (*worker).usingStep}, {1, (*worker).enqueueStep},
	}, launchSteps...)

	allSteps = append(menu[stepper]{{2, (*worker).uploadStep}, {1, (*worker).timedStep}}, capturableSteps...)
)

func (w *worker) recipeOf(steps menu[stepper], count int) (*recipe, error) {
	r := new(recipe)
	for range count {
		if err := steps.pick(w.rng)(w, r); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (w *worker) anyVector() int { return w.rng.IntN(deviceVectors) }

func (w *worker) twoVectors() (dst, src int) {
	dst = w.anyVector()
	return dst, (dst + 1 + w.rng.IntN(deviceVectors-1)) % deviceVectors
}

// anyAffine has an odd factor, which loses no trace of an earlier mistake.
func (w *worker) anyAffine() (mul, add uint32) { return w.rng.Uint32() | 1, w.rng.Uint32() }

func (w *worker) maybeShort(k *ops.Kernel) *ops.Kernel { return oneOf(w.rng, k, k.Short()) }

// pause keeps a lane busy, so that what is done next finds work in flight.
func (w *worker) pause() uint64 {
	return uint64(max(moment(w.rng, w.round.longestKernel), w.round.shortestKernel))
}

func (w *worker) affineOf(b *ops.Buffer[uint32], mul, add uint32) ops.Op[ops.Void] {
	return w.maybeShort(w.affine).Launch(gridFor(b.Len()), b, mul, add, int32(b.Len()))
}

func (w *worker) slowAffineOf(m ops.Memory, n int, mul, add uint32) ops.Op[ops.Void] {
	return w.slowAffine.Launch(gridFor(n), m, mul, add, int32(n), w.pause())
}

func (w *worker) mixOf(dst int, src ops.Memory, salt uint32) ops.Op[ops.Void] {
	return w.maybeShort(w.mix).Launch(gridFor(w.n), w.bufs[dst], ops.In(src), salt, int32(w.n))
}

func affineEffect(v int, mul, add uint32) func(*world) {
	return func(m *world) { m[v] = m[v].affine(mul, add) }
}

func setEffect(v int, to ramp) func(*world) { return func(m *world) { m[v] = to } }

func (w *worker) affineStep(r *recipe) error {
	v := w.anyVector()
	mul, add := w.anyAffine()
	r.add(w.affineOf(w.bufs[v], mul, add), affineEffect(v, mul, add))
	return nil
}

func (w *worker) slowStep(r *recipe) error {
	v := w.anyVector()
	mul, add := w.anyAffine()
	r.add(w.slowAffineOf(w.bufs[v], w.n, mul, add), affineEffect(v, mul, add))
	return nil
}

func (w *worker) timedStep(r *recipe) error {
	v := w.anyVector()
	mul, add := w.anyAffine()
	r.add(ops.Timed(w.affineOf(w.bufs[v], mul, add)), affineEffect(v, mul, add))
	return nil
}

// halvesStep works through slices, which are freed in flight.
func (w *worker) halvesStep(r *recipe) error {
	v, cut := w.anyVector(), w.rng.IntN(w.n+1)
	mul, add := w.anyAffine()
	for _, bounds := range [][2]int{{0, cut}, {cut, w.n}} {
		half, err := w.bufs[v].Slice(bounds[0], bounds[1])
		if err != nil {
			return err
		}
		r.add(w.affineOf(half, mul, add), nil)
		r.cleanups = append(r.cleanups, half.Free)
	}
	r.effects = append(r.effects, affineEffect(v, mul, add))
	return nil
}

func (w *worker) mixStep(r *recipe) error {
	dst, src := w.twoVectors()
	salt := w.rng.Uint32()
	r.add(w.mixOf(dst, w.bufs[src], salt), func(m *world) { m[dst] = m[dst].mix(m[src], salt) })
	return nil
}

func (w *worker) fillStep(r *recipe) error {
	v, value := w.anyVector(), w.rng.Uint32()
	r.add(w.bufs[v].Fill(value), setEffect(v, ramp{base: value}))
	return nil
}

func (w *worker) copyStep(r *recipe) error {
	dst, src := w.twoVectors()
	op := ops.Copy(w.bufs[dst], w.bufs[src])
	switch w.rng.IntN(3) {
	case 0:
		dst, op = hostVector, ops.Copy(w.host, w.bufs[src])
	case 1:
		src, op = hostVector, ops.Copy(w.bufs[dst], w.host)
	}
	r.add(op, func(m *world) { m[dst] = m[src] })
	return nil
}

// uploadStep overwrites its slice as soon as it may.
func (w *worker) uploadStep(r *recipe) error {
	v, data := w.anyVector(), randomRamp(w.rng)
	src := data.make(w.n)
	r.add(w.bufs[v].Upload(src), setEffect(v, data))
	r.cleanups = append(r.cleanups, func() { clear(src) })
	return nil
}

// temporaryStep frees a buffer while its op has yet to read it.
func (w *worker) temporaryStep(r *recipe) error {
	temp, err := w.throughTemporary(r)
	r.cleanups = append(r.cleanups, temp.Free)
	return err
}

func (w *worker) throughTemporary(r *recipe) (*ops.Buffer[uint32], error) {
	temp, err := ops.AllocUnzeroed[uint32](w.dev, w.n)
	if err != nil {
		return nil, err
	}
	v, value := w.anyVector(), w.rng.Uint32()
	r.add(ops.Seq(temp.Fill(value), w.delay.Launch(oneThread, w.pause()), w.mixOf(v, temp, 0)),
		func(m *world) { m[v] = m[v].mix(ramp{base: value}, 0) })
	return temp, nil
}
