package bench

// The fragmentation cases play one trace of allocations through the library and through
// cuMemAlloc, with all of the GPU taken but 4 GiB. Sizes change by phases, the room is never more
// than 70% full, and some buffers last to the end. Each key is how many more allocations the library
// failed. Those that end in _largest compare the largest buffer that each side can have afterwards.

import (
	"errors"
	"math"
	"math/rand/v2"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

// A churn is a trace of allocations. Its sizes are parts of the room, in 4,096ths.
type churn struct {
	// lastingShare of the buffers last to the end, with sizes from lastingLeast to lastingMost.
	lastingShare, lastingLeast, lastingMost float64
}

var (
	smallLasting  = churn{0.15, 1.0 / 1024, 0.25}
	mediumLasting = churn{0.04, 1, 8}
	// phaseSizes are the middles of the other buffers' sizes.
	phaseSizes = []float64{8, 200, 0.5, 24, 500, 4, 64, 2, 300, 16, 100, 400}
)

const churnAllocs = 3000

// An allocator returns a nil function if it is out of memory.
type allocator func(size int) (free func() error, _ error)

// play returns how many allocations failed, and the largest that succeeds beside the lasting buffers.
func (c churn) play(allocs, room int, alloc allocator) (failed, largest int, err error) {
	type buffer struct {
		size int
		free func() error
	}
	var brief, lasting []buffer
	release := func(buffers ...buffer) {
		for _, b := range buffers {
			if b.free != nil {
				err = errors.Join(err, b.free())
			}
		}
	}
	defer func() { release(lasting...) }()

	random, live := rand.New(rand.NewPCG(1, 2)), 0
	between := func(least, most float64) int {
		return max(1, int(least*math.Pow(most/least, random.Float64())*float64(room)/4096))
	}
	for i := 0; i < allocs && err == nil; i++ {
		middle := phaseSizes[i*len(phaseSizes)/allocs]
		b, lasts := buffer{size: between(middle/3, middle*3)}, random.Float64() < c.lastingShare
		if lasts {
			b.size = between(c.lastingLeast, c.lastingMost)
		}
		// A buffer that failed counts as live, so that both sides get the same trace.
		for live += b.size; live > room/10*7 && len(brief) > 0; brief = brief[:len(brief)-1] {
			victim := &brief[random.IntN(len(brief))]
			release(*victim)
			live, *victim = live-victim.size, brief[len(brief)-1]
		}
		var allocErr error
		b.free, allocErr = alloc(b.size)
		err = errors.Join(err, allocErr)
		if b.free == nil {
			failed++
		}
		if lasts {
			lasting = append(lasting, b)
		} else {
			brief = append(brief, b)
		}
	}
	release(brief...)

	for largest = room; largest > 0 && err == nil; largest -= room / 128 {
		var free func() error
		if free, err = alloc(largest); free != nil {
			return failed, largest, free()
		}
	}
	return failed, 0, err
}

func unlessOutOfMemory(err error) error {
	if errors.Is(err, devctx.ErrOutOfMemory) {
		return nil
	}
	return err
}

func (r *rig) libraryAllocator(size int) (func() error, error) {
	b, err := ops.AllocUnzeroed[byte](r.dev, size)
	if err != nil {
		return nil, unlessOutOfMemory(err)
	}
	return func() error { b.Free(); return nil }, nil
}

// allocator is for a thread with the context current.
func (g *rawGPU) allocator(size int) (func() error, error) {
	addr, err := g.Alloc(size)
	if err != nil {
		return nil, unlessOutOfMemory(err)
	}
	return func() error { return g.Free(addr) }, nil
}

// withRoom calls fn with all of the GPU's memory taken but room. A room of a few of the driver's
// pieces would tell nothing, so then the GPU is left alone.
func (g *rawGPU) withRoom(room int, fn func() error) error {
	var free int64
	if err := g.onThread(func() (err error) { free, err = g.FreeMemory(); return err }); err != nil {
		return err
	}
	if room < 1<<30 || int(free) <= room {
		return fn()
	}
	return g.withMemory(int(free)-room, func(uintptr) error { return fn() })
}

func (r *rig) fragmentation(key string, c churn) error {
	if r.raw == nil {
		return nil
	}
	allocs, room := r.count(churnAllocs), 16*r.copyBytes
	var failed, driverFailed, largest, driverLargest int
	err := r.raw.withRoom(room, func() error {
		err := r.raw.onThread(func() (err error) {
			driverFailed, driverLargest, err = c.play(allocs, room, r.raw.allocator)
			return err
		})
		if err == nil {
			failed, largest, err = c.play(allocs, room, r.libraryAllocator)
		}
		return err
	})
	if err != nil {
		return err
	}
	r.report.addValue(key, float64(failed-driverFailed))
	r.report.addValue(key+"_driver_failed", float64(driverFailed))
	r.report.addValue(key+"_largest", float64(largest)/float64(max(driverLargest, 1)))
	r.report.addValue(key+"_largest_mib", float64(largest>>20))
	return nil
}
