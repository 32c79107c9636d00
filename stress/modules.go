package stress

import (
	"context"

	"github.com/gpuasync/gpuasync/ops"
)

// closeModule loads a module, and closes it while its kernels have yet to run.
func (w *worker) closeModule() error {
	module, err := ops.Load(context.Background(), w.dev, source)
	if err != nil {
		return err
	}
	defer module.Close()
	slowAffine, err := module.Kernel("slow_affine")
	if err != nil {
		return err
	}
	if w.cuda != nil {
		if err := w.useVariable(module); err != nil {
			return err
		}
	}
	// With four launches or more, a fused graph refers to the module too.
	r := new(recipe)
	r.add(w.delay.Launch(oneThread, uint64(longestDeadline)), nil)
	for range oneOf(w.rng, 1, 4, 8) {
		v := w.anyVector()
		mul, add := w.anyAffine()
		r.add(slowAffine.Launch(gridFor(w.n), w.bufs[v], mul, add, int32(w.n), w.pause()), affineEffect(v, mul, add))
	}
	return w.cook(oneOf(w.rng, inPassing, w.anyStyle()), r)
}

// useVariable alternates reads of a new module's variable with launches that write it, and name no memory.
func (w *worker) useVariable(module *ops.Module) error {
	bump, err := module.Kernel("bump")
	if err != nil {
		return err
	}
	variable, err := ops.Global[uint32](module, "counter")
	if err != nil {
		return err
	}
	defer variable.Free()
	var sum ramp
	for range 3 {
		by := w.rng.Uint32()
		sum.base += by
		want, n := sum, variable.Len()
		write := job[ops.Void]{op: ops.Seq(w.delay.Launch(oneThread, w.pause()), bump.Launch(oneThread, by))}
		if err := issue(w, w.sureStyle(), write); err != nil {
			return err
		}
		read := job[[]uint32]{op: variable.Download(), resolved: onSuccess(func(got []uint32) error { return checkData(got, n, want) })}
		if err := issue(w, w.anyStyle(), read); err != nil {
			return err
		}
	}
	return nil
}
