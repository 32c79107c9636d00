package bench

import (
	"math/rand/v2"
	"time"

	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	workWindow   = 150 * time.Millisecond
	mostLaunches = 8
	// workThreads is the most threads of a baseline whose kernels take time. More streams
	// than hardware queues still let more such kernels overlap.
	workThreads = 16
)

// A workload says what the requests of a case are, to the library and to plain calls alike.
// A request is an upload, launches that each read what the last wrote, and a download.
type workload struct {
	grid ops.Grid
	// Kernel k is slow_scale, adds k more, and takes lengths[k].
	kernels   []*ops.Kernel
	functions []cu.Function // the same kernels, where there is a baseline
	lengths   []time.Duration
	// Each request draws its launches, their kernels and its size.
	launches, words between
}

// between is a range of whole numbers, with both its ends.
type between struct{ least, most int }

func exactly(n int) between { return between{n, n} }

func (b between) draw(random *rand.PCG) int {
	if b.least == b.most {
		return b.least
	}
	return b.least + int(random.Uint64()%uint64(b.most-b.least+1))
}

// drawLaunch picks a request's next launch, and gives the formula after it.
func (w *workload) drawLaunch(p *payload, before formula) (kernel int, factor uint32, after formula) {
	kernel, factor = between{0, len(w.kernels) - 1}.draw(&p.random), p.factor()
	after = before.scaled(factor)
	after.add += uint32(kernel)
	return kernel, factor, after
}

func (w *workload) newPayload(seed int) payload {
	return payload{in: make([]uint32, w.words.most), out: make([]uint32, w.words.most), random: *rand.NewPCG(uint64(seed), 3)}
}

// renew gives p the size and the input of its next request.
func (w *workload) renew(p *payload) {
	words := w.words.draw(&p.random)
	p.in, p.out = p.in[:words], p.out[:words]
	p.renew()
}

// steadyWork is requests of 1 KiB that launch one kernel so many times.
func (r *rig) steadyWork(launches int, length time.Duration) *workload {
	w := &workload{
		grid: requestGrid, kernels: []*ops.Kernel{r.slowScale}, lengths: []time.Duration{length},
		launches: exactly(launches), words: exactly(requestWords),
	}
	if r.raw != nil {
		w.functions = []cu.Function{r.raw.slowScale}
	}
	return w
}

func (r *rig) layeredWork() *workload { return r.steadyWork(mostLaunches, 5*time.Microsecond) }

// A workClient makes a workload's requests through the library, one at a time.
type workClient struct {
	client
	load *workload
	// The client's own graph of a request's launches, if it has one, and what that does.
	graph    *graph.Graph
	captured formula
}

func (r *rig) newWorkClients(n int, w *workload) (clients []workClient, err error) {
	clients = make([]workClient, n)
	for i := range clients {
		c := &clients[i]
		c.payload, c.rig, c.deadline, c.load = w.newPayload(i), r, newDeadline, w
		if c.x, c.y, err = r.allocatePair(w.words.most); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

// allocatePair leaves freeing to the device's Close.
func (r *rig) allocatePair(words int) (x, y *ops.Buffer[uint32], err error) {
	if x, err = ops.AllocUnzeroed[uint32](r.dev, words); err != nil {
		return nil, nil, err
	}
	y, err = ops.AllocUnzeroed[uint32](r.dev, words)
	return x, y, err
}

// firstOf is the first n elements of b.
func firstOf[T any](b *ops.Buffer[T], n int) *ops.Buffer[T] {
	if n == b.Len() {
		return b
	}
	return b.Range(0, n)
}

// appendLaunches draws launches that start from x, and returns the buffer that they end in.
func (c *workClient) appendLaunches(steps []ops.Step, x, y *ops.Buffer[uint32]) (_ []ops.Step, last *ops.Buffer[uint32], want formula) {
	w, want := c.load, unchanged
	for range w.launches.draw(&c.random) {
		kernel, factor, after := w.drawLaunch(&c.payload, want)
		steps = append(steps, w.kernels[kernel].Launch(w.grid, ops.In(x), y, factor, int32(len(c.in)), uint64(w.lengths[kernel])))
		x, y, want = y, x, after
	}
	return steps, x, want
}

func (c *workClient) request() error {
	c.load.renew(&c.payload)
	x, y := firstOf(c.x, len(c.in)), firstOf(c.y, len(c.in))
	var room [1 + mostLaunches + 1]ops.Step
	steps, last, want := c.appendLaunches(append(room[:0], x.Upload(c.in)), x, y)
	return c.answer(want, ops.Seq(append(steps, last.DownloadTo(c.out))...))
}

// capture makes the client's graph, which reads x and leaves the answer in y.
func (c *workClient) capture() (err error) {
	var steps []ops.Step
	steps, c.y, c.captured = c.appendLaunches(nil, c.x, c.y)
	c.graph, err = graph.Capture(c.rig.dev, ops.Seq(steps...))
	return err
}

func (c *workClient) replay() error {
	c.renew()
	return c.answer(c.captured, ops.Seq(c.x.Upload(c.in), c.graph.Replay(), c.y.DownloadTo(c.out)))
}

func (r *rig) working(n int, w *workload) (side, error) {
	clients, err := r.newWorkClients(n, w)
	return requesting(clients, r.window(workWindow), (*workClient).request), err
}

// workOneBlock's baseline is plain calls with an empty kernel.
func (r *rig) workOneBlock(key string, clients int, length time.Duration) error {
	library, err := r.working(clients, r.steadyWork(1, length))
	if err != nil {
		return err
	}
	return r.withWorkers(func(workers rawWorkers) error {
		if err := r.findBestPlain(workers); err != nil {
			return err
		}
		return r.compare(key, perSecond, r.fewRounds(), library, workers.plain(r.bestPlain, r.window(briefWindow)))
	})
}

func (r *rig) workInLayers(key string) error {
	return r.compareWork(key, r.layeredWork(), largestBatch)
}

// workInGraphs' baseline is the library too, with the same launches built anew.
func (r *rig) workInGraphs(key string) error {
	w := r.layeredWork()
	anew, err := r.working(256, w)
	if err != nil {
		return err
	}
	clients, err := r.newWorkClients(256, w)
	if err != nil {
		return err
	}
	for i := range clients {
		if err := clients[i].capture(); err != nil {
			return err
		}
	}
	return r.compare(key, perSecond, r.fewRounds(), requesting(clients, r.window(workWindow), (*workClient).replay), anew)
}

// workMixed has 32 kernels of 5 to 50 µs. A request is up to 16 KiB and any 1 to 4 of them.
func (r *rig) workMixed(key string) error {
	const shortest, longest = 5 * time.Microsecond, 50 * time.Microsecond
	module, err := ops.Load(r.ctx, r.dev, ops.Source{Name: "family", PTX: kernels.FamilyPTX, Go: kernels.FamilyGo()})
	if err != nil {
		return err
	}
	w := &workload{grid: requestGrid, launches: between{1, 4}, words: between{1, 16 << 10 / 4}}
	for k := range kernels.FamilySize {
		kernel, err := module.Kernel(kernels.FamilyName(k))
		if err != nil {
			return err
		}
		w.kernels = append(w.kernels, kernel)
		w.lengths = append(w.lengths, shortest+(longest-shortest)*time.Duration(k)/(kernels.FamilySize-1))
	}
	return r.raw.withFamily(func(functions []cu.Function) error {
		w.functions = functions
		return r.compareWork(key, w, largestBatch)
	})
}

// workFilling has brief kernels that each fill the device, so that none can overlap.
func (r *rig) workFilling(key string) (err error) {
	// This many keep the device busy, and the largest batches would outlast a round.
	const requestsPerSync = 4
	w := r.steadyWork(1, fillingBlock)
	if w.grid, err = fillingGrid(r.slowScale, 1); err != nil {
		return err
	}
	return r.compareWork(key, w, requestsPerSync)
}

// compareWork sets 256 clients against the best style of plain calls for the same requests.
func (r *rig) compareWork(key string, w *workload, batch int) error {
	library, err := r.working(256, w)
	if err != nil {
		return err
	}
	return r.withWorkersOf(workThreads, w.words.most, func(workers rawWorkers) error {
		return r.compareWithBest(key, library, plainStyles(batch, 4, 8, workThreads), func(style plainStyle, window time.Duration) side {
			return workers.working(w, style, window)
		})
	})
}

// compareWithBest tries each style briefly, and then has the library take turns with the best.
func (r *rig) compareWithBest(key string, library side, styles []plainStyle, plain func(plainStyle, time.Duration) side) error {
	if r.raw == nil {
		return r.compare(key, perSecond, r.fewRounds(), library, nil)
	}
	best, err := r.bestStyle(key, 1, styles, func(style plainStyle) side { return plain(style, r.window(20*time.Millisecond)) })
	if err != nil {
		return err
	}
	return r.compare(key, perSecond, r.fewRounds(), library, plain(best, r.window(briefWindow)))
}
