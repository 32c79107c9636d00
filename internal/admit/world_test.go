package admit_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/estimate"
)

// This file simulates clients, a host and a GPU around a real Gate and real estimates, on a simulated clock.

const (
	us, ms = time.Microsecond, time.Millisecond
	tick   = int64(10 * us)
	// Requests that start during leadIn are not counted. The world then runs for measured.
	leadIn, measured = int64(100 * ms), int64(time.Second)
	laneCount        = 7
	oneBlock         = 1.0 / 132
	fullGrid         = 1.0
)

// A kernel is what the estimates know an op by.
type kernel struct {
	id       uint64
	fraction float64
}

// A load is one group of clients, and what became of their requests.
type load struct {
	kernel kernel
	takes  func() time.Duration
	bytes  func() int // or nil
	// With every, a request comes at each such interval. With clients, each sends its next when its last has resolved.
	every   time.Duration
	clients int
	from    time.Duration
	most    int // requests in all, or 0
	// deadline is 0 for none.
	deadline             time.Duration
	submits, tries       bool
	urgent, waitsForHost bool
	share                *admit.Share

	started, open     int
	offered, answered int
	usefulTime, worst time.Duration
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func (l *load) answeredPart() float64 { return float64(l.answered) / float64(l.offered) }

// useful is the load's time on the GPU that ended in an answer, as a part of the time measured.
func (l *load) useful() float64 { return float64(l.usefulTime) / float64(measured) }

type request struct {
	*load
	job     admit.Job[*request]
	steps   estimate.Steps
	passage admit.Passage
	// copying and running are the time still to spend on the bus and in the kernel.
	copying, running, work int64
	begun, resolved        bool
	madeAt                 int64
	seen                   admit.Sighting
}

type world struct {
	now   int64
	rand  *rand.Rand
	gate  admit.Gate[*request]
	kinds estimate.Table
	own   admit.Share
	// looksEvery is how often the host notices that work has ended. 0 is at once.
	looksEvery time.Duration

	pending []*request // with deadlines
	lanes   [laneCount + 1][]*request
	brief   []*request
	ended   []*request
}

func newWorld() *world {
	w := &world{rand: rand.New(rand.NewPCG(1, 2)), own: admit.Share{Weight: 1}}
	w.gate.Init(admit.Config{Horizon: int64(admit.DefaultHorizon), Lanes: laneCount, Bytes: 48 << 20})
	return w
}

// run goes on for a little after the last request, so that each is answered or misses its deadline.
func (w *world) run(loads ...*load) {
	for ; w.now < leadIn+measured+int64(60*ms); w.now += tick {
		for _, l := range loads {
			for w.isDue(l) {
				w.submit(l)
			}
		}
		w.advanceGPU()
		if w.looksEvery == 0 || w.now%int64(w.looksEvery) == 0 {
			w.look()
		}
		w.expire()
		if at, ok := w.gate.Due(); ok && at <= w.now {
			w.release()
		}
	}
}

func (w *world) isDue(l *load) bool {
	switch since := w.now - int64(l.from); {
	case since < 0, w.now >= leadIn+measured, l.most > 0 && l.started == l.most:
		return false
	case l.every > 0:
		return int64(l.started)*int64(l.every) <= since
	}
	return l.open < l.clients
}

func (w *world) submit(l *load) {
	r := &request{load: l, madeAt: w.now, running: int64(l.takes())}
	l.started, l.open = l.started+1, l.open+1
	if w.now >= leadIn {
		l.offered++
	}
	bytes := 0
	if l.bytes != nil {
		bytes = l.bytes()
	}
	r.copying = admit.CopyTime(int64(bytes))
	r.work = max(r.running, r.copying)
	r.steps = w.kindOf(l.kernel)
	cost := admit.Price(admit.Need{Forecast: r.steps.Forecast(), Bytes: bytes, Signal: l.waitsForHost, Abreast: admit.MostAbreast})
	r.job = admit.Job[*request]{ID: r, Cost: cost, Deadline: admit.Never, Tenant: &w.own, Urgent: l.urgent, Eager: l.submits || l.tries}
	if l.share != nil {
		r.job.Tenant = l.share
	}
	if l.deadline > 0 {
		r.job.Deadline, w.pending = w.now+int64(l.deadline), append(w.pending, r)
	}
	if w.gate.PassBrief(&cost, nil) {
		r.passage = admit.Briefly
	} else {
		r.passage = w.gate.Enter(&r.job, w.now)
	}
	if r.passage != admit.Held {
		w.issue(r)
		return
	}
	if w.release(); l.tries && r.passage == admit.Held {
		w.giveUp(r)
	}
}

func (w *world) kindOf(k kernel) estimate.Steps {
	return estimate.Steps{w.kinds.Kind(k.id<<32, func() float64 { return k.fraction })}
}

func (w *world) release() {
	for w.gate.Held() > 0 {
		job := w.gate.Next(w.now)
		if job == nil {
			return
		}
		job.ID.passage = admit.WithJob
		w.issue(job.ID)
	}
}

// issue puts a brief or urgent op beside all others, and any other on the lane with the least work.
func (w *world) issue(r *request) {
	r.seen.Began, r.seen.Running = w.now, w.now
	if r.job.Class == admit.Brief || r.urgent {
		w.brief = append(w.brief, r)
		return
	}
	lanes := w.lanes[:laneCount]
	if r.job.Spare {
		lanes = w.lanes[:]
	}
	expected := func(lane []*request) (total int64) {
		for _, ahead := range lane {
			total += max(ahead.job.Takes, w.now-ahead.seen.Began)
		}
		return total
	}
	best := 0
	for i := range lanes {
		if expected(lanes[i]) < expected(lanes[best]) {
			best = i
		}
	}
	lanes[best] = append(lanes[best], r)
}

// advanceGPU runs one tick. One op at a time has the bus. While a full grid runs no other kernel
// starts, and otherwise the oldest do, as many as fit.
func (w *world) advanceGPU() {
	active := slices.Clone(w.brief[:min(len(w.brief), admit.MostAbreast)])
	for _, lane := range w.lanes {
		active = append(active, lane[:min(len(lane), 1)]...)
	}
	slices.SortStableFunc(active, func(a, b *request) int { return int(a.seen.Began - b.seen.Began) })
	bus := tick
	saturated := slices.ContainsFunc(active, func(r *request) bool { return r.begun && r.kernel.fraction == fullGrid })
	for _, r := range active {
		if r.urgent {
			r.copying, r.begun = 0, r.begun || !saturated
		}
	}
	for _, r := range active {
		copied := min(r.copying, bus)
		r.copying, bus = r.copying-copied, bus-copied
		if r.copying == 0 && !r.begun && !saturated {
			r.begun, saturated = true, r.kernel.fraction == fullGrid
		}
		if r.begun {
			r.running -= tick
		}
		if r.running <= 0 {
			w.ended = append(w.ended, r)
		}
	}
	w.brief = slices.DeleteFunc(w.brief, func(r *request) bool { return r.running <= 0 })
	for i, lane := range w.lanes {
		if len(lane) > 0 && lane[0].running <= 0 {
			if w.lanes[i] = lane[1:]; len(lane) > 1 {
				lane[1].seen.Began, lane[1].seen.Running = w.now, w.now
			}
		}
	}
}

// look is the host noticing which ops have ended, and which still run.
func (w *world) look() {
	for _, r := range w.ended {
		r.seen.Ended = w.now + tick
		took := w.gate.Took(r.seen)
		switch r.passage {
		case admit.Briefly:
			w.gate.EndBrief(r.job.DeviceTime)
		case admit.Uncounted:
			w.gate.EndUncounted(&r.job.Cost, nil)
		default:
			took = w.gate.End(&r.job, r.seen)
			w.gate.Leave(&r.job, w.now)
		}
		took.AtLeast = max(took.AtLeast-admit.CopyTime(r.job.Bytes), 0)
		r.steps.Learn(took)
		w.answer(r)
	}
	if len(w.ended) > 0 {
		w.ended = w.ended[:0]
		w.release()
	}
	for _, r := range w.brief[:min(len(w.brief), admit.MostAbreast)] {
		r.seen.Running = w.now
	}
	for _, lane := range w.lanes {
		if len(lane) > 0 {
			lane[0].seen.Running = w.now
		}
	}
}

func (w *world) answer(r *request) {
	if r.resolved {
		return
	}
	r.resolved = true
	r.open--
	if r.madeAt >= leadIn {
		r.answered, r.worst = r.answered+1, max(r.worst, time.Duration(w.now-r.madeAt))
	}
	if w.now >= leadIn && w.now < leadIn+measured {
		r.usefulTime += time.Duration(r.work)
	}
}

// expire gives up on the requests whose deadlines have passed. It looks once in a millisecond, as timers do.
func (w *world) expire() {
	if w.now%int64(ms) != 0 {
		return
	}
	w.pending = slices.DeleteFunc(w.pending, func(r *request) bool {
		if !r.resolved && r.job.Deadline < w.now+int64(ms) {
			w.giveUp(r)
		}
		return r.resolved
	})
}

// giveUp leaves an op that was sent to run for nobody.
func (w *world) giveUp(r *request) {
	r.resolved = true
	r.open--
	if w.gate.Withdraw(&r.job) {
		w.release()
	}
}
