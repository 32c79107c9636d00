package bench

import (
	"errors"
	"fmt"
	"time"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
)

// working serves a workload with a copy, the launches and a copy for each request.
func (workers rawWorkers) working(load *workload, style plainStyle, window time.Duration) side {
	return workers[:style.threads].crowd(window, func(w *rawWorker, s cu.Stream, run race) error {
		w.params.Blocks[0], w.params.Threads[0] = uint32(load.grid.Blocks[0]), uint32(load.grid.Threads[0])
		// One payload for all slots, as a large live heap would make the library's collections rarer.
		p := load.newPayload(int(w.slots[0].factor()))
		return run.warmed(func() error { return w.serveWork(s, load, &p, w.slots[:style.requestsPerSync]) })
	}).counting(style.requestsPerSync)
}

// serveWork takes a request for each slot from a Go slice, through pinned memory, and back,
// with one sync.
func (w *rawWorker) serveWork(s cu.Stream, load *workload, p *payload, slots []rawSlot) error {
	for i := range slots {
		if err := w.enqueueWork(s, load, p, &slots[i]); err != nil {
			return err
		}
	}
	if err := w.g.Sync(s); err != nil {
		return err
	}
	for i := range slots {
		slot := &slots[i]
		answered := payload{in: slot.pinnedIn, out: p.out[:len(slot.pinnedIn)]}
		copy(answered.out, slot.pinnedOut)
		if err := answered.check(slot.want); err != nil {
			return fmt.Errorf("baseline: %w", err)
		}
	}
	return nil
}

func (w *rawWorker) enqueueWork(s cu.Stream, load *workload, p *payload, slot *rawSlot) error {
	load.renew(p)
	size := 4 * len(p.in)
	slot.pinnedIn = slot.pinnedIn[:len(p.in)]
	copy(slot.pinnedIn, p.in)
	if err := w.g.Copy(s, slot.x, slot.inAddr, size); err != nil {
		return err
	}
	x, y := slot.x, slot.y
	slot.want = unchanged
	for range load.launches.draw(&p.random) {
		kernel, factor, after := load.drawLaunch(p, slot.want)
		w.n, w.ns = int32(len(p.in)), uint64(load.lengths[kernel])
		if err := w.launch(s, load.functions[kernel], x, y, factor); err != nil {
			return err
		}
		x, y, slot.want = y, x, after
	}
	return w.g.Copy(s, slot.outAddr, x, size)
}

// withFamily loads the family of kernels for the length of the call. A nil rawGPU has none.
func (g *rawGPU) withFamily(fn func([]cu.Function) error) error {
	if g == nil {
		return fn(nil)
	}
	var module cu.Module
	err := g.onThread(func() (err error) {
		module, err = g.LoadModule([]byte(kernels.FamilyPTX + "\x00"))
		return err
	})
	if err != nil {
		return err
	}
	functions := make([]cu.Function, kernels.FamilySize)
	err = g.onThread(func() (err error) {
		for k := 0; k < len(functions) && err == nil; k++ {
			functions[k], err = g.function(module, kernels.FamilyName(k))
		}
		return err
	})
	if err == nil {
		err = fn(functions)
	}
	return errors.Join(err, g.onThread(func() error { return g.UnloadModule(module) }))
}
