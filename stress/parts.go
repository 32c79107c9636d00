package stress

import (
	"github.com/gpuasync/gpuasync/ops"
)

// splitArena makes the vectors parts of one allocation, so that every action works on parts.
func (w *worker) splitArena() (err error) {
	if w.arena, err = ops.Alloc[uint32](w.dev, deviceVectors*w.n); err != nil {
		return err
	}
	// Splitting a buffer that no op has used submits one, and the first op on a part submits another if
	// that one is not on its stream yet. Only a wide round allows for them. Either way an op has run before the next split.
	first := job[ops.Void]{op: w.affineOf(w.arena, 1, 0)}
	if w.round.wide {
		w.ledgerOf(w.rig).unseen += 2
	} else if err := issue(w, plainly, first); err != nil {
		return err
	}
	parts, err := w.arena.Split(w.n, w.n, w.n)
	if err != nil {
		return err
	}
	copy(w.bufs[:], parts)
	first.op = w.affineOf(w.bufs[w.anyVector()], 1, 0)
	return issue(w, plainly, first)
}

// cut returns consecutive pieces of b, which last until r is cleaned up. In an arena they are parts.
func (w *worker) cut(r *recipe, b *ops.Buffer[uint32], lengths ...int) (pieces []*ops.Buffer[uint32], err error) {
	if w.arena != nil {
		pieces, err = b.Split(lengths...)
	} else {
		at := 0
		for _, n := range lengths {
			pieces, at = append(pieces, b.Range(at, at+n)), at+n
		}
	}
	for _, piece := range pieces {
		r.cleanups = append(r.cleanups, piece.Free)
	}
	return pieces, err
}

// shred cuts b in two, and then some of the pieces again.
func (w *worker) shred(r *recipe, b *ops.Buffer[uint32]) ([]*ops.Buffer[uint32], error) {
	pieces := []*ops.Buffer[uint32]{b}
	for range 1 + w.rng.IntN(3) {
		i := w.rng.IntN(len(pieces))
		n := pieces[i].Len()
		at := w.rng.IntN(n + 1)
		halves, err := w.cut(r, pieces[i], at, n-at)
		if err != nil {
			return nil, err
		}
		pieces[i] = halves[0]
		pieces = append(pieces, halves[1])
	}
	return pieces, nil
}

// anySpan is one handle to the vectors from lo up to hi. In an arena that is the whole, a range
// of the whole, or a part of a new split, which overlaps the parts of the others.
func (w *worker) anySpan(r *recipe) (span *ops.Buffer[uint32], lo, hi int, _ error) {
	lo = w.anyVector()
	if w.arena == nil {
		return w.bufs[lo], lo, lo + 1, nil
	}
	hi = lo + 1 + w.rng.IntN(deviceVectors-lo)
	switch w.rng.IntN(6) {
	case 0:
		return w.arena, 0, deviceVectors, nil
	case 1:
		return w.arena.Range(lo*w.n, hi*w.n), lo, hi, nil
	}
	parts, err := w.cut(r, w.arena, lo*w.n, (hi-lo)*w.n, (deviceVectors-hi)*w.n)
	if err != nil {
		return nil, 0, 0, err
	}
	return parts[1], lo, hi, nil
}

// spanStep adds a launch for a span, or one for each of its pieces.
func (w *worker) spanStep(r *recipe) error {
	span, lo, hi, err := w.anySpan(r)
	pieces := []*ops.Buffer[uint32]{span}
	if err == nil && w.rng.IntN(2) == 0 {
		pieces, err = w.shred(r, span)
	}
	if err != nil {
		return err
	}
	mul, add := w.anyAffine()
	for _, piece := range pieces {
		r.add(oneOf(w.rng, w.affineOf(piece, mul, add), w.slowAffineOf(piece, piece.Len(), mul, add)), nil)
	}
	for v := lo; v < hi; v++ {
		r.effects = append(r.effects, affineEffect(v, mul, add))
	}
	return nil
}

// piecemeal gives each piece an op of its own, so that they overlap, and the next op must wait for them all.
func (w *worker) piecemeal() error {
	r := new(recipe)
	defer r.cleanUp()
	if err := w.spanStep(r); err != nil {
		return err
	}
	for _, step := range r.steps {
		if err := issue(w, w.sureStyle(), job[ops.Void]{op: ops.Seq(step)}); err != nil {
			return err
		}
	}
	w.worlds.apply(surely, r.apply)
	return nil
}

// castStep copies a vector as bytes, in two ranges that need not end with an element.
func (w *worker) castStep(r *recipe) error {
	dst, src := w.twoVectors()
	var bytes [2]*ops.Buffer[byte]
	for i, v := range []int{dst, src} {
		cast, err := ops.Cast[byte](w.bufs[v])
		if err != nil {
			return err
		}
		bytes[i], r.cleanups = cast, append(r.cleanups, cast.Free)
	}
	to, from, at, end := bytes[0], bytes[1], w.rng.IntN(4*w.n+1), 4*w.n
	r.add(ops.Seq(ops.Copy(to.Range(at, end), from.Range(at, end)), ops.Copy(to.Range(0, at), from.Range(0, at))),
		func(m *world) { m[dst] = m[src] })
	return nil
}

// rowsStep copies a vector as the left and right columns of a matrix, and a last, short row.
func (w *worker) rowsStep(r *recipe) error {
	dst, src := w.twoVectors()
	var to, from ops.Writable[uint32] = w.bufs[dst], w.bufs[src]
	switch w.rng.IntN(3) {
	case 0:
		dst, to = hostVector, w.host
	case 1:
		src, from = hostVector, w.host
	}
	stride := 2 + w.rng.IntN(w.n-1)
	rows, left := w.n/stride, 1+w.rng.IntN(stride-1)
	columns := func(rows, width, at int) ops.Step {
		return ops.Copy2D(to, from, ops.Rect{Rows: rows, Width: width, DstOffset: at, DstStride: stride, SrcOffset: at, SrcStride: stride})
	}
	r.add(ops.Seq(columns(rows, left, 0), columns(rows, stride-left, left), columns(1, w.n%stride, rows*stride)),
		func(m *world) { m[dst] = m[src] })
	return nil
}
