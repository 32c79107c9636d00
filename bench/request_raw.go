package bench

import (
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
)

// The most threads that a baseline serves empty kernels from, and the most requests to a sync.
const mostWorkers, largestBatch = 8, 64

// A rawWorker serves requests by direct driver calls, from one thread.
type rawWorker struct {
	g     *rawGPU
	slots []rawSlot
	// The launch, and the arguments that it points to. Only slow_scale reads ns.
	params cu.KernelParams
	args   [5]unsafe.Pointer
	x, y   uintptr
	factor uint32
	n      int32
	ns     uint64
	_      [64]byte // keeps neighbours off this cache line
}

// A rawSlot is the memory of one request in flight.
type rawSlot struct {
	payload
	want                formula
	pinnedIn, pinnedOut []uint32
	inAddr, outAddr     uintptr // of the pinned memory
	x, y                uintptr
}

// rawWorkers is nil where there is no baseline, and its sides are then nil too.
type rawWorkers []*rawWorker

// withWorkers provides the workers' memory for the length of the call.
func (s *session) withWorkers(fn func(rawWorkers) error) error {
	return s.withWorkersOf(mostWorkers, requestWords, fn)
}

// withWorkersOf provides n workers, whose slots hold slotWords each way.
func (s *session) withWorkersOf(n, slotWords int, fn func(rawWorkers) error) error {
	g := s.raw
	if g == nil {
		return fn(nil)
	}
	slotBytes := 4 * slotWords
	size := n * largestBatch * 2 * slotBytes
	return g.withMemory(size, func(onDevice uintptr) error {
		return g.withPinned(size, func(host []byte, onHost uintptr) error {
			words := func(at uintptr) []uint32 { return unsafe.Slice((*uint32)(unsafe.Pointer(&host[at])), slotWords) }
			workers := make(rawWorkers, n)
			for i := range workers {
				w := &rawWorker{g: g, slots: make([]rawSlot, largestBatch), n: requestWords}
				w.args = [...]unsafe.Pointer{
					unsafe.Pointer(&w.x), unsafe.Pointer(&w.y), unsafe.Pointer(&w.factor), unsafe.Pointer(&w.n), unsafe.Pointer(&w.ns),
				}
				w.params = cu.KernelParams{Blocks: [3]uint32{1, 1, 1}, Threads: [3]uint32{requestWords, 1, 1}, Args: unsafe.Pointer(&w.args)}
				for j := range w.slots {
					index := i*largestBatch + j
					in := uintptr(index * 2 * slotBytes)
					out := in + uintptr(slotBytes)
					w.slots[j] = rawSlot{
						payload: newPayload(index), pinnedIn: words(in), pinnedOut: words(out),
						inAddr: onHost + in, outAddr: onHost + out, x: onDevice + in, y: onDevice + out,
					}
				}
				workers[i] = w
			}
			return fn(workers)
		})
	})
}

func (w *rawWorker) launch(s cu.Stream, kernel cu.Function, x, y uintptr, factor uint32) error {
	w.params.Function, w.x, w.y, w.factor = kernel, x, y, factor
	return w.g.Launch(s, &w.params)
}

// serve takes a batch of requests from Go slices, through pinned memory, and back,
// with one sync.
func (w *rawWorker) serve(s cu.Stream, batch int, enqueue func(cu.Stream, *rawSlot) error) error {
	for i := range batch {
		slot := &w.slots[i]
		slot.renew()
		copy(slot.pinnedIn, slot.in)
		if err := enqueue(s, slot); err != nil {
			return err
		}
	}
	if err := w.g.Sync(s); err != nil {
		return err
	}
	for i := range batch {
		slot := &w.slots[i]
		copy(slot.out, slot.pinnedOut)
		if err := slot.check(slot.want); err != nil {
			return fmt.Errorf("baseline: %w", err)
		}
	}
	return nil
}

func (w *rawWorker) plainCalls(s cu.Stream, slot *rawSlot) error {
	factor := slot.factor()
	slot.want = unchanged.scaled(factor)
	if err := w.g.Copy(s, slot.x, slot.inAddr, requestBytes); err != nil {
		return err
	}
	if err := w.launch(s, w.g.scale, slot.x, slot.y, factor); err != nil {
		return err
	}
	return w.g.Copy(s, slot.outAddr, slot.y, requestBytes)
}

func (workers rawWorkers) latency(q quota) side {
	if workers == nil {
		return nil
	}
	w := workers[0]
	return func() (r round, err error) {
		err = w.g.onStream(func(s cu.Stream) (err error) {
			r, err = q.time(func() error { return w.serve(s, 1, w.plainCalls) })
			return err
		})
		return r, err
	}
}

// crowd gives each worker a thread and a stream.
func (workers rawWorkers) crowd(window time.Duration, member func(*rawWorker, cu.Stream, race) error) side {
	if workers == nil {
		return nil
	}
	return func() (round, error) {
		return crowd(len(workers), window, func(i int, run race) error {
			w := workers[i]
			return w.g.onStream(func(s cu.Stream) error { return member(w, s, run) })
		})
	}
}

// warmed takes one step before the race, as a new stream's first commands are slow.
func (run race) warmed(repeat step) error {
	if err := repeat(); err != nil {
		return err
	}
	return run(repeat, nil)
}

// A plainStyle is a way to serve requests with a copy, a launch and a copy for each.
type plainStyle struct{ threads, requestsPerSync int }

func (workers rawWorkers) plain(style plainStyle, window time.Duration) side {
	return workers[:style.threads].crowd(window, func(w *rawWorker, s cu.Stream, run race) error {
		return run.warmed(func() error { return w.serve(s, style.requestsPerSync, w.plainCalls) })
	}).counting(style.requestsPerSync)
}

// plainStyles pairs each number of threads with one request to a sync, and with batch.
func plainStyles(batch int, threads ...int) (styles []plainStyle) {
	for _, requestsPerSync := range []int{1, batch} {
		for _, n := range threads {
			styles = append(styles, plainStyle{n, requestsPerSync})
		}
	}
	return styles
}

// findBestPlain finds the best style for empty kernels, once in a session. Each case then
// takes turns with the best alone.
func (s *session) findBestPlain(workers rawWorkers) (err error) {
	if workers == nil || s.bestPlain != (plainStyle{}) {
		return nil
	}
	s.bestPlain, err = s.bestStyle("request", s.fewRounds(), plainStyles(largestBatch, 1, 2, 4, mostWorkers), func(style plainStyle) side {
		return workers.plain(style, s.window(40*time.Millisecond))
	})
	return err
}

// bestStyle measures and reports every style, and returns the fastest.
func (s *session) bestStyle(key string, rounds int, styles []plainStyle, sideOf func(plainStyle) side) (plainStyle, error) {
	sides := make([]side, len(styles))
	for i, style := range styles {
		sides[i] = sideOf(style)
	}
	rates, err := s.alternate(rounds, sides...)
	if err != nil {
		return plainStyle{}, err
	}
	for i, style := range styles {
		s.report.addPair(fmt.Sprintf("%s_plain_%dx%d", key, style.threads, style.requestsPerSync), perSecond, nil, rates[i])
	}
	return styles[slices.Index(rates, fastest(rates))], nil
}
