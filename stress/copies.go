package stress

import (
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// largeCopy fits in staging, but takes enough of it that others must wait.
func (w *worker) largeCopy() error {
	return w.inBulk(func() error { return w.roundTrip(w.anyStyle(), 0, stagingBytes/8+w.rng.IntN(stagingBytes*3/8)) })
}

// oversizeCopy goes through staging in several windows.
func (w *worker) oversizeCopy() error {
	return w.inBulk(func() error { return w.roundTrip(w.anyStyle(), 0, stagingBytes/2+4+w.rng.IntN(stagingBytes*3/4)) })
}

// abandonCopy has its context end while the later windows of an oversize copy wait for the device.
func (w *worker) abandonCopy() error {
	s := w.anyStyle()
	s.entry, s.scope = oneOf(w.rng, byRun, bySubmit), outlasted
	return w.inBulk(func() error { return w.roundTrip(s, 2*ampleDeadline, stagingBytes+4) })
}

// inBulk skips a large copy while others are under way.
func (w *worker) inBulk(copying func() error) error {
	select {
	case w.round.bulky <- struct{}{}:
		defer func() { <-w.round.bulky }()
		return copying()
	default:
		return nil
	}
}

// roundTrip uploads, changes and downloads a buffer in one op, which begins with a delay.
func (w *worker) roundTrip(s style, delay time.Duration, bytes int) error {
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
	err = issue(w, s, job[ops.Void]{
		op: ops.Seq(w.delay.Launch(oneThread, uint64(delay)), buf.Upload(src), w.affineOf(buf, mul, add), buf.DownloadTo(dst)),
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

// exchange copies a vector to the other device and back, and overwrites each source as soon as it may.
func (w *worker) exchange() error {
	other := w.otherRig()
	remote, err := ops.Alloc[uint32](other.dev, w.n)
	if err != nil {
		return err
	}
	defer remote.Free()
	w.ledgerOf(w.rig).unseen++
	w.ledgerOf(other).unseen++
	dst, src := w.twoVectors()
	out := ops.Seq(other.delay.Launch(oneThread, w.pause()), ops.CopyAcross(remote, w.bufs[src]))
	if err := issue(w, w.sureStyle(), job[ops.Void]{op: out, away: other}); err != nil {
		return err
	}
	add, change, back := w.rng.Uint32(), new(recipe), new(recipe)
	change.add(w.affineOf(w.bufs[src], 1, add), affineEffect(src, 1, add))
	if err := w.cook(w.sureStyle(), change); err != nil {
		return err
	}
	back.add(ops.Seq(w.delay.Launch(oneThread, w.pause()), ops.CopyAcross(w.bufs[dst], remote)),
		func(m *world) { m[dst] = m[src].affine(1, -add) })
	if err := w.cook(w.anyStyle(), back); err != nil {
		return err
	}
	return issue(w, inPassing, job[ops.Void]{op: remote.Fill(add), away: other})
}

// readSharedAcross copies the other device's counter, while that device's workers add to it and copy this one's.
func (w *worker) readSharedAcross() error {
	other := w.otherRig()
	local, err := ops.Alloc[uint32](w.dev, counterLen)
	if err != nil {
		return err
	}
	defer local.Free()
	w.ledgerOf(other).unseen++
	c := oneOf(w.rng, other.counters[:]...)
	return w.readCounter(c, ops.Then(ops.CopyAcross(local, c.buf), local.Download()))
}

func (w *worker) useForeign() error { return w.refuse(w.otherRig().counters[0].add, ops.ErrForeign) }
