package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gpuasync/gpuasync/ops"
)

// A request sends 1 KiB from a Go slice to the device, runs kernels on it, and
// brings 1 KiB back to a Go slice.
const (
	requestWords = 256
	requestBytes = 4 * requestWords
	// requestTimeout is far beyond any wait, so that every request is answered.
	requestTimeout = 30 * time.Second
	requestWindow  = 200 * time.Millisecond
)

var requestGrid = ops.Grid1D(requestWords, requestWords)

// A formula is what a chain of scale kernels does to each word.
type formula struct{ mul, add uint32 }

var unchanged = formula{mul: 1}

func (f formula) scaled(factor uint32) formula { return formula{f.mul * factor, f.add*factor + 1} }

// A payload is a caller's input and room for its answer. Both sides use it alike.
type payload struct {
	in, out []uint32
	random  rand.PCG
}

func newPayload(seed int) payload {
	p := payload{in: make([]uint32, requestWords), out: make([]uint32, requestWords)}
	p.random.Seed(uint64(seed), 1)
	return p
}

// renew changes every word of the input.
func (p *payload) renew() {
	first := uint32(p.random.Uint64())
	for i := range p.in {
		p.in[i] = first + uint32(i)
	}
}

// factor is odd, so that no chain of them loses any of the input.
func (p *payload) factor() uint32 { return uint32(p.random.Uint64()) | 1 }

func (p *payload) check(f formula) error {
	out := p.out[:len(p.in)]
	for i, word := range p.in {
		if want := word*f.mul + f.add; out[i] != want {
			return fmt.Errorf("%w: word %d of an answer is %d, not %d", errWrongResult, i, out[i], want)
		}
	}
	return nil
}

// A requestShape is how a client of the library makes its requests.
type requestShape struct {
	serve     func(*client) error
	allocates bool // each request has buffers of its own
	kernel    func(*rig) *ops.Kernel
}

func shortScale(r *rig) *ops.Kernel { return r.scale.Short() }

var (
	shortRequest      = requestShape{serve: (*client).scaleOnce, kernel: shortScale}
	allocatingRequest = requestShape{serve: (*client).scaleOnce, kernel: shortScale, allocates: true}
	unmarkedRequest   = requestShape{serve: (*client).scaleOnce, kernel: func(r *rig) *ops.Kernel { return r.scale }}
)

// A client makes one request at a time through the library.
type client struct {
	payload
	rig      *rig
	shape    requestShape
	kernel   *ops.Kernel
	deadline func() (context.Context, context.CancelFunc)
	x, y     *ops.Buffer[uint32]
	_        [64]byte // keeps neighbours off this cache line
}

func (r *rig) newClients(n int, shape requestShape) ([]client, error) {
	clients, kernel := make([]client, n), shape.kernel(r)
	for i := range clients {
		clients[i] = client{payload: newPayload(i), rig: r, shape: shape, kernel: kernel, deadline: newDeadline}
		if shape.allocates {
			continue
		}
		if err := clients[i].allocate(); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func (c *client) allocate() (err error) {
	if c.x, err = ops.AllocUnzeroed[uint32](c.rig.dev, requestWords); err != nil {
		return err
	}
	if c.y, err = ops.AllocUnzeroed[uint32](c.rig.dev, requestWords); err != nil {
		c.x.Free()
	}
	return err
}

func (c *client) request() error {
	if c.shape.allocates {
		if err := c.allocate(); err != nil {
			return err
		}
		defer c.x.Free()
		defer c.y.Free()
	}
	c.renew()
	return c.shape.serve(c)
}

func (c *client) scaleOnce() error {
	factor := c.factor()
	return c.answer(unchanged.scaled(factor),
		ops.Seq(c.x.Upload(c.in), c.kernel.Launch(requestGrid, ops.In(c.x), c.y, factor, int32(len(c.in))), c.y.DownloadTo(c.out)))
}

func (c *client) run(op voidOp) error {
	ctx, cancel := c.deadline()
	defer cancel()
	_, err := op.Run(ctx, c.rig.dev)
	return err
}

func (c *client) answer(want formula, op voidOp) error {
	if err := c.run(op); err != nil {
		return err
	}
	return c.check(want)
}

// newDeadline has no parent that can be cancelled, for whose lock all clients would contend.
func newDeadline() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), requestTimeout)
}

func (r *rig) requestLatency() error {
	clients, err := r.newClients(1, shortRequest)
	if err != nil {
		return err
	}
	q := quota{count: r.count(4000)}
	return r.withWorkers(func(workers rawWorkers) error {
		return r.compare("request_latency", micros, quickRounds*r.rounds, q.timing(clients[0].request), workers.latency(q))
	})
}

func (r *rig) requestRate(key string, clients int, shape requestShape) error {
	return r.withWorkers(func(workers rawWorkers) error {
		if err := r.findBestPlain(workers); err != nil {
			return err
		}
		return r.compareClients(key, clients, shape, workers.plain(r.bestPlain, r.window(briefWindow)))
	})
}

func (r *rig) compareClients(key string, n int, shape requestShape, baseline side) error {
	clients, err := r.newClients(n, shape)
	if err != nil {
		return err
	}
	return r.compare(key, perSecond, r.rounds, requesting(clients, r.window(requestWindow), (*client).request), baseline)
}

// requesting measures the rate at which clients, a goroutine each, make requests.
func requesting[C any](clients []C, window time.Duration, request func(*C) error) side {
	return func() (round, error) {
		return crowd(len(clients), window, func(i int, run race) error {
			return run(func() error { return request(&clients[i]) }, nil)
		})
	}
}

// requestCPU compares the CPU time of a request, with few clients to share a batch.
func (r *rig) requestCPU() error {
	const key = "request_16_cpu"
	clients, err := r.newClients(16, unmarkedRequest)
	if err != nil {
		return err
	}
	return r.withWorkers(func(workers rawWorkers) error {
		if err := r.findBestPlain(workers); err != nil {
			return err
		}
		rates, err := r.alternate(r.fewRounds(),
			requesting(clients, r.window(workWindow), (*client).request), workers.plain(r.bestPlain, r.window(briefWindow)))
		if err != nil {
			return err
		}
		// A coarse clock may have seen no CPU time at all.
		if rates[1] != nil && rates[1].cpuPerOp() > 0 {
			r.report.addValue(key, rates[0].cpuPerOp()/rates[1].cpuPerOp())
		}
		r.report.addPair(key+"_rate", perSecond, rates[0], rates[1])
		return nil
	})
}

// fewCores is the GOMAXPROCS of requestFewCores, and the most threads of its baseline.
const fewCores = 4

func (r *rig) requestFewCores() error {
	const key = "request_4_cores"
	clients, err := r.newClients(256, unmarkedRequest)
	if err != nil {
		return err
	}
	return r.withWorkers(func(workers rawWorkers) error {
		library := requesting(clients, r.window(workWindow), (*client).request)
		return r.compareWithBest(key, library, plainStyles(largestBatch, 2, fewCores), workers.plain)
	})
}
