package stress

import (
	"github.com/gpuasync/gpuasync/ops"
)

// expecting checks a download, and then guards its slice.
func (w *worker) expecting(allowed []ramp) func([]uint32, error) error {
	return onSuccess(func(got []uint32) error {
		if err := checkData(got, w.n, allowed...); err != nil {
			return err
		}
		return w.guard(got)
	})
}

// reading makes a job of a few steps and then a read of vector v, and says what
// that read may give.
func reading[T any](w *worker, v int, read ops.Op[T]) (job[T], []ramp, error) {
	r, err := w.recipeOf(allSteps, oneOf(w.rng, 0, 0, 1, 2))
	if err != nil {
		return job[T]{}, nil, err
	}
	// Reading late gives a later write the chance to overtake.
	if w.rng.IntN(4) == 0 {
		r.add(w.delay.Launch(oneThread, w.pause()), nil)
	}
	return job[T]{op: ops.Then(r.op(), read), placed: w.placing(r)}, w.after(r, v), nil
}

// after lists what vector v may hold once r has run.
func (w *worker) after(r *recipe, v int) []ramp {
	allowed := make([]ramp, len(w.worlds))
	for i, m := range w.worlds {
		r.apply(&m)
		allowed[i] = m[v]
	}
	return allowed
}

func (w *worker) download() error {
	v := w.anyVector()
	j, allowed, err := reading(w, v, w.bufs[v].Download())
	if err != nil {
		return err
	}
	j.resolved, j.abandoned = w.expecting(allowed), func() {}
	return issue(w, w.anyStyle(), j)
}

func (w *worker) downloadTo() error {
	v, dst := w.anyVector(), canary.make(w.n)
	j, allowed, err := reading(w, v, w.bufs[v].DownloadTo(dst))
	if err != nil {
		return err
	}
	j.resolved = func(_ ops.Void, err error) error {
		if err == nil {
			return w.expecting(allowed)(dst, nil)
		}
		if err := checkCanary(dst); err != nil {
			return err
		}
		return w.guard(dst)
	}
	return issue(w, w.anyStyle(), j)
}

func (w *worker) clone() error {
	v := w.anyVector()
	j, allowed, err := reading(w, v, w.bufs[v].Clone())
	if err != nil {
		return err
	}
	return w.issueForBuffer(j, allowed)
}

// issueForBuffer issues a job whose result is a new buffer. If it is cancelled the
// library must free that buffer, and if it is abandoned the collector must.
func (w *worker) issueForBuffer(j job[*ops.Buffer[uint32]], allowed []ramp) error {
	j.makesBuffer = true
	j.abandoned = func() { w.ledgerOf(w.rig).dropped++ }
	j.resolved = onSuccess(func(b *ops.Buffer[uint32]) error {
		defer b.Free()
		return issue(w, inPassing, job[[]uint32]{op: b.Download(), resolved: w.expecting(allowed)})
	})
	return issue(w, w.anyStyle(), j)
}

// audit reads every buffer, which leaves one world.
func (w *worker) audit() error {
	if w.worlds == nil {
		return nil
	}
	for v, b := range w.bufs {
		observe := onSuccess(func(got []uint32) error { return w.worlds.observe(v, w.n, got) })
		if err := issue(w, plainly, job[[]uint32]{op: b.Download(), resolved: observe}); err != nil {
			return err
		}
	}
	err := w.accessHost()
	w.worlds = w.worlds[:1]
	return err
}

// relay copies a vector by way of a slice, and submits the upload while the download may be pending.
func (w *worker) relay() error {
	dst, src := w.twoVectors()
	slice := canary.make(w.n)
	download := ops.Seq(w.delay.Launch(oneThread, w.pause()), w.bufs[src].DownloadTo(slice))
	if err := issue(w, inPassing, job[ops.Void]{op: download}); err != nil {
		return err
	}
	r := new(recipe)
	r.add(w.bufs[dst].Upload(slice), func(m *world) { m[dst] = m[src] })
	return w.cook(w.anyStyle(), r)
}
