// Package admit decides who waits, who goes next and who leads. It has no lock,
// channel, clock or driver: its caller serialises the calls, and wakes whom they return.
//
// An op first passes the device's Gate, which decides when the op may go. Then it joins a Lane.
//
// A Lane is a first-come, first-served queue in front of a stream. One submitter at a time leads: it issues
// its own op and those queued behind it as one batch, and then resigns. An op is
//
//	       ┌──────────────── Join, on a free lane ──────────────┐
//	Join ──┴─▶ queued ──▶ offered the lead ── Gather ──▶ in the batch ── Resign ──▶ in flight
//	             │ └──────────│─── Gather, by the leader ───────┘                      │
//	             ▼            ▼                                                     Vacate
//	   Withdraw, Refuse    Withdraw
//
// Every method that can make room or free the lead offers it to the head of the
// queue. So whenever nobody leads, the queue is empty, or its head does not fit, or it awaits company.
package admit

// A Load is how much of a batch an op takes, or how much a batch may hold.
type Load struct {
	Commands, Launches int32
	// Signals counts the ops that need a completion of their own.
	Signals int32
}

func (a Load) plus(b Load) Load {
	return Load{a.Commands + b.Commands, a.Launches + b.Launches, a.Signals + b.Signals}
}

func (a Load) within(most Load) bool {
	return a.Commands <= most.Commands && a.Launches <= most.Launches && a.Signals <= most.Signals
}

// An Op is what admission needs to know of a submission. It is copied into the queue,
// so that forming a batch reads one array rather than other cores' caches.
type Op[T comparable] struct {
	ID T // not the zero T
	// Cost is the room that the op takes on the stream until it ends.
	Cost int
	Load Load
	// Alone asks for a batch of one, which only the op's own submitter can lead.
	Alone bool
	// Tried says that the submitter will not wait for room.
	Tried bool
	// Patient ops wait for company while their lane is busy, as a batch runs its ops side by side.
	Patient bool
}

// A Verdict is the answer to Join.
type Verdict uint8

// The verdicts.
const (
	Leads   Verdict = iota // with a batch of the op alone, already gathered
	Waits                  // in the queue
	Busy                   // it was tried, and there is no room
	Refused                // the lane takes no more ops
)

// A Lane admits ops of type T to one stream.
type Lane[T comparable] struct {
	depth int
	batch Load

	queue    queue[T]
	inFlight int   // the cost of the ops past the queue
	leader   Op[T] // zero if nobody leads
	offered  bool  // the leader has not gathered yet
	refusing bool
}

// NewLane makes a lane that keeps the cost in flight within depth, and each batch within a load.
func NewLane[T comparable](depth int, batch Load) Lane[T] { return Lane[T]{depth: depth, batch: batch} }

func (l *Lane[T]) led() bool {
	var nobody T
	return l.leader.ID != nobody
}

// Join adds an op. The turn is for Withdraw. An op that ends the wait for company has the head of the queue offered the lead.
func (l *Lane[T]) Join(op Op[T]) (_ Verdict, _ Turn, wake T) {
	switch taken := l.inFlight + l.Queued(); {
	case l.refusing:
		return Refused, 0, wake
	case op.Tried && taken > 0 && taken+op.Cost > l.depth:
		return Busy, 0, wake
	}
	if l.led() || l.queue.live > 0 || !l.fits(&op) || (op.Patient && l.inFlight > 0) {
		turn := l.queue.push(op)
		return Waits, turn, l.offer()
	}
	l.leader = op
	l.inFlight += op.Cost
	return Leads, 0, wake
}

// fits lets an op that is too large for the bound run alone. TrySubmit must not block,
// so once one is accepted, it and the ops queued before it may exceed the bound.
func (l *Lane[T]) fits(op *Op[T]) bool {
	return l.inFlight == 0 || op.Tried || l.queue.tried > 0 || l.inFlight+op.Cost <= l.depth
}

// awaitsCompany reports whether the queue is only patient ops, too few to fill a batch, on a lane that is busy.
func (l *Lane[T]) awaitsCompany() bool {
	return l.inFlight > 0 && l.queue.patient == l.queue.live && l.queue.launches < int(l.batch.Launches)
}

// offer gives a vacant lead to the head of the queue. It returns whom to wake, or the zero T.
func (l *Lane[T]) offer() (wake T) {
	head := l.queue.head()
	if l.led() || head == nil || !l.fits(head) || l.awaitsCompany() {
		return wake
	}
	l.leader, l.offered = l.queue.pop(), true
	l.inFlight += l.leader.Cost
	return l.leader.ID
}

// Gather accepts the lead. It appends the leader, and the ops that go along, to batch.
func (l *Lane[T]) Gather(batch []T) []T {
	l.offered = false
	batch = append(batch, l.leader.ID)
	if l.leader.Alone {
		return batch
	}
	load := l.leader.Load
	for op := l.queue.head(); op != nil; op = l.queue.head() {
		if load = load.plus(op.Load); op.Alone || !load.within(l.batch) || !l.fits(op) {
			break
		}
		l.inFlight += op.Cost
		batch = append(batch, l.queue.pop().ID)
	}
	return batch
}

// Resign ends a lead. extra is the cost that the batch turned out to have beyond its ops'.
func (l *Lane[T]) Resign(extra int) (wake T) {
	l.inFlight += extra
	l.leader, l.offered = Op[T]{}, false
	return l.offer()
}

// Vacate gives back the room of ops that have ended.
func (l *Lane[T]) Vacate(cost int) (wake T) {
	l.inFlight -= cost
	return l.offer()
}

// A Withdrawal says where Withdraw found an op.
type Withdrawal uint8

// The withdrawals.
const (
	TooLate   Withdrawal = iota // it is in a batch, or was refused
	FromQueue                   // it was waiting
	FromOffer                   // it had been offered the lead, so a wake is on its way
)

// Withdraw takes back an op that no batch has taken.
func (l *Lane[T]) Withdraw(id T, turn Turn) (from Withdrawal, wake T) {
	switch {
	case l.offered && l.leader.ID == id:
		return FromOffer, l.Resign(-l.leader.Cost)
	case l.queue.withdraw(turn):
		return FromQueue, l.offer()
	}
	return TooLate, wake
}

// Refuse empties the queue and refuses every later op. One that was offered the lead goes ahead.
func (l *Lane[T]) Refuse() (refused []T) {
	l.refusing = true
	for l.queue.live > 0 {
		refused = append(refused, l.queue.pop().ID)
	}
	return refused
}

// InFlight is the cost of the ops that have left the queue and not ended.
func (l *Lane[T]) InFlight() int { return l.inFlight }

// Queued is the cost of the ops in the queue.
func (l *Lane[T]) Queued() int { return l.queue.cost }
