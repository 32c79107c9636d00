package stress

import (
	"slices"

	"github.com/gpuasync/gpuasync/ops"
)

// largeCopy fits in staging, but takes enough of it that others must wait.
func (w *worker) largeCopy() error { return w.roundTrip(stagingBytes/8 + w.rng.IntN(stagingBytes*3/8)) }

// oversizeCopy goes through staging in several windows.
func (w *worker) oversizeCopy() error {
	return w.roundTrip(stagingBytes/2 + 4 + w.rng.IntN(stagingBytes*3/4))
}

// roundTrip uploads, changes and downloads a buffer in one op.
func (w *worker) roundTrip(bytes int) error {
	select {
	case w.round.bulky <- struct{}{}:
		defer func() { <-w.round.bulky }()
	default:
		return nil
	}
	n := bytes / 4
	buf, err := ops.Alloc[uint32](w.dev, n)
	if err != nil {
		return err
	}
	defer buf.Free()
	data := randomRamp(w.rng)
	mul, add := w.anyAffine()
	src, dst, want := data.make(n), canary.make(n), data.affine(mul, add)

	var allowed []ramp
	err = issue(w, w.anyStyle(), job[ops.Void]{
		op: ops.Seq(buf.Upload(src), w.affineOf(buf, mul, add), buf.DownloadTo(dst)),
		placed: func(runs fate) {
			clear(src)
			allowed = [fates][]ramp{never: {{}}, perhaps: {{}, want}, surely: {want}}[runs]
		},
		resolved: func(_ ops.Void, err error) error {
			defer canary.write(dst)
			switch {
			case err == nil:
				return checkData(dst, n, want)
			case 2*bytes < stagingBytes-1<<10:
				return checkCanary(dst)
			}
			return nil // an oversize op may have copied out a part
		},
	})
	if err == nil {
		err = w.catchUp(0)
	}
	if err != nil {
		return err
	}
	// This comes after the first op's work, cancelled or not.
	return issue(w, plainly, job[ops.Void]{op: buf.DownloadTo(src), resolved: onSuccess(func(ops.Void) error {
		if err := checkCanary(dst); err != nil {
			return err
		}
		return checkData(src, n, allowed...)
	})})
}

func (w *worker) otherRig() *rig {
	rigs := w.round.rigs
	return rigs[(slices.Index(rigs, w.rig)+1)%len(rigs)]
}

// copyAcross reads a buffer that the other device is still writing.
func (w *worker) copyAcross() error {
	other := w.otherRig()
	src, err := ops.Alloc[uint32](other.dev, w.n)
	if err != nil {
		return err
	}
	defer src.Free()
	v, data := w.anyVector(), randomRamp(w.rng)
	write := ops.Seq(other.delay.Launch(oneThread, w.pause()), src.Upload(data.make(w.n)))
	if err := issue(w, inPassing, job[ops.Void]{op: write, away: other}); err != nil {
		return err
	}
	w.ledgerOf(other).unseen++
	r := new(recipe)
	r.add(ops.CopyAcross(w.bufs[v], src), setEffect(v, data))
	return w.cook(w.anyStyle(), r)
}

func (w *worker) useForeign() error { return w.refuse(w.otherRig().counters[0].add, ops.ErrForeign) }
