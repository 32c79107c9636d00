package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/reactor"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// A lane is a stream, its counter, and the queue of ops waiting to get on it. This
// file drives the queue, whose decisions are package admit's.
//
// The queue bounds the commands in flight and forms batches. One submitter at a time
// leads: it issues its own op and those queued behind it, then passes the lead to the
// next in line. So a queued Run is woken just once, when its work has ended.
type lane struct {
	dev      *Device
	order    order.Lane
	priority int
	stream   driver.Stream
	limits   driver.BatchLimits
	watch    *reactor.Watch
	adoption *adoption // or nil
	// unordered says that the lane has not promised to keep independent ops in order.
	unordered bool
	// polled says that the reactor polls the lane, and so sees overdue work.
	polled bool
	// leastCost is charged for even the smallest op, to bound the signals in flight.
	leastCost int
	// armed says that the fault probe will look at the lane.
	armed atomic.Bool

	_      [64]byte
	load   atomic.Int32 // ops queued or in flight
	_      [64]byte
	long   occupancy
	atGate admit.Stream
	_      [64]byte

	mu        sync.Mutex
	queue     admit.Lane[*submission] // mu
	refusal   error                   // mu
	submitted uint64                  // mu
	relays    relays
	reported  int           // mu; the commands in flight that the domain's Traffic knows of
	stranded  []*submission // mu; the batch of a stalled lane, with a hold on each
	crossings []crossing    // mu

	_        [64]byte
	placed   atomic.Uint64 // the last sequence number given out
	overfull atomic.Bool   // written under mu; more than limits.Queue commands are in flight
	progress progress
	events   events

	// These belong to whoever has the lead.
	issuer issuer
	cache  resource.Cache

	_       [64]byte
	counts  counts
	lastEnd atomic.Int64 // when work was last seen to end
}

// join admits s, which the caller has added to the load. If it returns true, the
// submitter leads with a batch of s alone; otherwise s will get a message.
func (l *lane) join(ctx context.Context, s *submission) (leads bool) {
	op, done := l.queueEntry(s), ctx.Done()
	verdict, popular := admit.Busy, false
	var next *submission
	l.mu.Lock()
	if !s.counted {
		l.submitted++
	}
	if !l.turnsAway(s) {
		verdict, s.draft.turn, next = l.queue.Join(op)
	}
	switch verdict {
	case admit.Leads:
		l.issuer.admitted = l.queue.InFlight()
	case admit.Waits:
		popular = l.relays.note(done)
	}
	refusal := l.refusal
	l.unlockAndOffer(next)

	switch verdict {
	case admit.Leads:
		l.issuer.batch = append(l.issuer.batch, s)
		return true
	case admit.Waits:
		if popular {
			l.relays.start(ctx)
			if l.dev.Err() != nil {
				l.relays.replace(nil) // Close may have gone by already
			}
		}
		return false
	case admit.Busy:
		refusal = driver.ErrBusy
	}
	l.load.Add(-1)
	s.refuse(refusal)
	return false
}

// mayBeFull reports whether one more command could block on the lane's stream.
func (l *lane) mayBeFull() bool { return l.overfull.Load() || l.progress.stalled.Load() }

// turnsAway keeps TrySubmit from waiting behind a batch that has already stalled for long.
func (l *lane) turnsAway(s *submission) bool {
	if s.mode != trying || l.refusal != nil {
		return false
	}
	stalledFor, _ := l.progress.stalledFor()
	return stalledFor >= stallGrace
}

func (l *lane) queueEntry(s *submission) admit.Op[*submission] {
	s.commands = max(s.commands, l.leastCost)
	d, p := s.draft, &s.draft.plan
	op := admit.Op[*submission]{
		ID: s, Cost: s.commands, Tried: s.mode == trying,
		Load: admit.Load{Commands: int32(len(p.Commands)), Launches: int32(p.Launches)},
		// User code and the staging of large uploads are for the op's own submitter to do.
		Alone: p.UserCode || !d.copies.Prestaged(),
	}
	if !s.sharesSignal() {
		op.Load.Signals = 1
	} else if s.mode == running && p.Launches > 0 && !p.Urgent {
		// The submitter of a Run waits for the lane's work anyway.
		op.Patient = p.Launches <= l.limits.BranchLaunches && l.unordered && l.long.ops.Load() == 0
	}
	return op
}

// sharesSignal reports whether the op's end may be told together with those of the ops beside it.
func (s *submission) sharesSignal() bool { return s.cost.Class == admit.Brief && s.draft.onlyCommands }

// unlockAndOffer wakes the next leader, if there is one. It does so outside the lock, as
// a wake can take microseconds.
func (l *lane) unlockAndOffer(next *submission) (offered bool) {
	l.dev.domain.Traffic.Count(l.reported, l.queue.InFlight())
	if overfull := l.queue.InFlight() > l.limits.Queue; overfull != (l.reported > l.limits.Queue) {
		l.overfull.Store(overfull)
	}
	if busy := l.queue.InFlight() > 0; busy != (l.reported > 0) {
		l.dev.totals.busy.note(busy)
	}
	l.reported = l.queue.InFlight()
	l.mu.Unlock()
	if next != nil {
		next.draft.wake <- lead
	}
	return next != nil
}

// gather is for a submitter that was offered the lead.
func (l *lane) gather() {
	l.mu.Lock()
	l.issuer.batch = l.queue.Gather(l.issuer.batch)
	l.issuer.admitted = l.queue.InFlight()
	l.unlockAndOffer(nil)
}

// resign ends a lead, charging the commands that it issued beyond what was admitted.
func (l *lane) resign(extra int) (handedOver bool) {
	l.mu.Lock()
	return l.unlockAndOffer(l.queue.Resign(extra))
}

// vacate gives back the room of ops that have ended.
func (l *lane) vacate(ops, commands int) {
	l.load.Add(int32(-ops))
	l.mu.Lock()
	l.unlockAndOffer(l.queue.Vacate(commands))
}

// withdraw takes s out of the queue, unless a leader or refuseAll got there first.
func (l *lane) withdraw(s *submission) admit.Withdrawal {
	l.mu.Lock()
	from, next := l.queue.Withdraw(s, s.draft.turn)
	if from != admit.TooLate {
		l.load.Add(-1)
	}
	l.unlockAndOffer(next)
	return from
}

// refuseAll fails the queued ops and all later ones.
func (l *lane) refuseAll(err error) {
	l.mu.Lock()
	l.refusal = err
	refused := l.queue.Refuse()
	l.mu.Unlock()

	l.load.Add(int32(-len(refused)))
	for _, s := range refused {
		s.refuse(err)
	}
}

// strand lists the ops of a stalled batch, which the watch does not have yet, for failStranded to find.
func (l *lane) strand(batch []*submission) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.stranded) == 0 {
		for _, s := range batch {
			s.holders.Add(1)
			l.stranded = append(l.stranded, s)
		}
	}
}

func (l *lane) takeStranded() (stranded []*submission) {
	l.mu.Lock()
	defer l.mu.Unlock()
	stranded, l.stranded = l.stranded, nil
	return stranded
}

// failStranded follows the failure of the device.
func (l *lane) failStranded() {
	for _, s := range l.takeStranded() {
		submitterWaits := s.leaveIssuer()
		if state := s.state.Load(); state == abandoned || state == withdrawn {
			s.fail(l.dev.domain.Failure())
		}
		if submitterWaits && s.mode != running {
			s.draft.wake <- accepted
		}
		s.drop()
	}
}

// arm hands the lane's work to the reactor and the fault probe. Where it can, it
// leaves the reactor to start the probe, so that work that ends in time costs no ticks.
func (l *lane) arm() {
	l.dev.lanes.noteArmed(l)
	l.watch.Arm()
	if !l.polled {
		l.dev.domain.StartProbing()
	}
}
