package engine

import (
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/poller"
)

// A Lane is a stream, its counter, and the queue of ops waiting to get on it.
//
// The queue is admission, lock and batch in one. One submitter at a time leads:
// it enqueues its own op and those queued behind it, then passes the lead to the
// next in line. So a queued Run is woken just once, when its work has ended.
type Lane struct {
	dev      *Device
	id       int
	priority int
	stream   driver.Stream
	fuser    driver.Fuser // or nil
	counter  *atomic.Uint64
	watch    *poller.Watch

	_    cacheLine
	load atomic.Int32 // ops queued or in flight
	_    cacheLine

	mu         sync.Mutex
	head, tail *record // mu
	leader     *record // mu; still at the head until it gathers its batch
	queued     int     // mu; commands
	inFlight   int     // mu; commands
	refusal    error   // mu
	submitted  uint64  // mu

	_        cacheLine
	ordered  atomic.Uint64 // the last sequence number given out; written under dev.orderMu
	enqueued progress
	marks    [markCount]mark

	// The rest is the leader's.
	batch      []*record
	toWake     []*record
	edges      []edge
	launches   []driver.Launch
	exec       Exec
	spareEvent driver.Event
	cache      cache

	_      cacheLine
	counts counts
}

const (
	// batchWeight is the longest run that a provider fuses at once.
	batchWeight = 64
	// plainWeight makes batches of unfused ops short, as the leader's own op
	// cannot return before the batch is enqueued.
	plainWeight = 4
)

// join admits r. If it returns true, the caller leads with a batch of r alone;
// otherwise r will get a message.
func (l *Lane) join(r *record) (leads bool) {
	r.lane = l
	leads, err := l.admit(r)
	if err != nil {
		r.needWake()
		r.refuse(err)
	}
	return leads
}

func (l *Lane) admit(r *record) (leads bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submitted++
	empty := l.head == nil && l.inFlight == 0
	switch {
	case l.refusal != nil:
		return false, l.refusal
	case r.mode == trying && !empty && l.inFlight+l.queued+r.cost > l.dev.cfg.QueueDepth:
		return false, driver.ErrBusy
	}
	l.load.Add(1)
	if l.leader == nil && l.head == nil && l.fits(r) {
		l.leader = r
		l.inFlight += r.cost
		l.batch = append(l.batch, r)
		return true, nil
	}
	r.needWake()
	r.queued, r.prev = true, l.tail
	if l.tail == nil {
		l.head = r
	} else {
		l.tail.next = r
	}
	l.tail = r
	l.queued += r.cost
	return false, nil
}

// fits lets an op too large for the bound run alone. One that was tried has been
// promised its room.
func (l *Lane) fits(r *record) bool {
	return l.inFlight == 0 || r.mode == trying || l.inFlight+r.cost <= l.dev.cfg.QueueDepth
}

func (l *Lane) unlink(r *record) {
	if r.prev == nil {
		l.head = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next == nil {
		l.tail = r.prev
	} else {
		r.next.prev = r.prev
	}
	r.queued, r.prev, r.next = false, nil, nil
	l.queued -= r.cost
}

// promote, under mu, offers a vacant lead to the head of the queue.
func (l *Lane) promote() (promoted bool) {
	if l.leader != nil || l.head == nil || !l.fits(l.head) {
		return false
	}
	l.leader = l.head
	l.leader.wake <- lead
	return true
}

// gather moves the promoted leader, and the ops it can take along, to the batch.
func (l *Lane) gather() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r, weight := l.head, 0; r != nil; r = l.head {
		weight += r.plan.weight
		if r != l.leader && (weight > batchWeight || r.plan.solo || l.leader.plan.solo || !l.fits(r)) {
			return
		}
		l.unlink(r)
		l.inFlight += r.cost
		l.batch = append(l.batch, r)
	}
}

// resign ends a lead, charging the commands it issued beyond what was admitted.
func (l *Lane) resign(extra int) (handedOver bool) {
	clear(l.batch)
	l.batch = l.batch[:0]
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight += extra
	l.leader = nil
	return l.promote()
}

// vacate gives back the room of ops that have ended.
func (l *Lane) vacate(ops, commands int) {
	l.load.Add(int32(-ops))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlight -= commands
	l.promote()
}

// withdraw takes r out of the queue, unless a leader or refuseAll got there first.
func (l *Lane) withdraw(r *record) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !r.queued {
		return false
	}
	l.unlink(r)
	l.load.Add(-1)
	if l.leader == r {
		<-r.wake // the offer, sent under mu
		l.leader = nil
	}
	l.promote()
	return true
}

// refuseAll fails the queued ops and all later ones. A promoted leader goes ahead.
func (l *Lane) refuseAll(err error) {
	var refused []*record
	l.mu.Lock()
	l.refusal = err
	for l.tail != nil && l.tail != l.leader {
		refused = append(refused, l.tail)
		l.unlink(l.tail)
	}
	l.mu.Unlock()

	l.load.Add(int32(-len(refused)))
	for _, r := range refused {
		r.refuse(err)
	}
}

// arm hands the lane's work to the reactor and the fault probe.
func (l *Lane) arm() {
	l.watch.Arm()
	l.dev.gpu.notice()
}
