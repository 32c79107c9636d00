package stress

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/ops"
)

// maxMappings bounds what a worker keeps mapped until its round is over.
const maxMappings = 16

// A mapping is memory that was imported. Its release writes the canary over it, so a later read
// gets wrong data and a later write shows.
type mapping struct {
	elements []uint32
	unmap    func() error
	releases atomic.Int32
}

func (w *worker) importMapping() (*ops.HostBuffer[uint32], error) {
	elements, unmap, err := mapAnonymous(w.n)
	if err != nil {
		return nil, err
	}
	m := &mapping{elements: elements, unmap: unmap}
	host, err := ops.ImportHost(w.dev, elements, func() {
		canary.write(m.elements)
		m.releases.Add(1)
	})
	if err != nil {
		return nil, errors.Join(err, unmap())
	}
	w.mappings = append(w.mappings, m)
	return host, nil
}

// importHost moves the host vector to a new mapping, and frees the old buffer in flight.
func (w *worker) importHost() error {
	if len(w.mappings) == maxMappings {
		return nil
	}
	host, err := w.importMapping()
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	} else if err != nil {
		return err
	}
	old := w.host
	defer old.Free()
	w.host = host
	return issue(w, w.sureStyle(), job[ops.Void]{op: ops.Seq(w.delay.Launch(oneThread, w.pause()), ops.Copy(host, old))})
}

// retire follows the device's Close. Memory that was not released stays mapped.
func (m *mapping) retire() error {
	if err := same("releases of imported memory", m.releases.Load(), 1); err != nil {
		return err
	}
	if i := canary.match(m.elements); i < len(m.elements) {
		return violation("element %d of imported memory was written after its release", i)
	}
	return m.unmap()
}

// importVector works on a vector through two imports of its address, in turn with the vector's own handle.
func (w *worker) importVector() error {
	if w.cuda == nil {
		return nil
	}
	v := w.anyVector()
	w.ledgerOf(w.rig).unseen++
	lease, err := w.bufs[v].Export(context.Background())
	if err != nil {
		return err
	}
	defer lease.Release()
	handles := []*ops.Buffer[uint32]{w.bufs[v]}
	for range 2 {
		imported, err := ops.Import[uint32](w.dev, lease.Pointer(), w.n, nil)
		if err != nil {
			return err
		}
		defer imported.Free()
		handles = append(handles, imported)
	}
	for range 2 + w.rng.IntN(4) {
		mul, add := w.anyAffine()
		r := new(recipe)
		r.add(w.slowAffineOf(oneOf(w.rng, handles...), w.n, mul, add), affineEffect(v, mul, add))
		if err := w.cook(w.anyStyle(), r); err != nil {
			return err
		}
	}
	return nil
}
