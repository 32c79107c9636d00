package reactor

import (
	"context"
	"time"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

// An actor is a goroutine's part in a scenario, cut into steps.
type actor struct {
	name  string
	steps []step
	next  int
	// owes says that it has published news and has yet to wake the reactor.
	owes bool
	// local is what its last step read, for the next to use.
	local uint64
}

type step struct {
	name  string
	ready func() bool // nil: always
	do    func()
}

func (a *actor) then(name string, do func()) { a.when(name, nil, do) }

func (a *actor) when(name string, ready func() bool, do func()) {
	a.steps = append(a.steps, step{name, ready, do})
}

func (a *actor) done() bool { return a.next == len(a.steps) }

func (a *actor) canMove() bool {
	return !a.done() && (a.steps[a.next].ready == nil || a.steps[a.next].ready())
}

func (a *actor) finish() { a.next, a.owes, a.local = len(a.steps), false, 0 }

func (w *world) newActor(name string) *actor {
	a := &actor{name: name, steps: make([]step, 0, 8)}
	w.actors = append(w.actors, a)
	return a
}

func (w *world) addSubmitter(o, before *op) {
	a, l := w.newActor("submitter"), o.lane
	a.when("register", func() bool { return before == nil || before.handedOn }, func() {
		o.ticket = w.reactor.Slots.Register(o)
		l.enqueued, o.handedOn = o.entry.Seq, o.batched
	})
	if o.batched {
		return
	}
	a.then("push", func() {
		first := o
		if before != nil && before.batched {
			first, before.entry.Next = before, &o.entry
		}
		o.handedOn, a.owes = true, true
		l.watch.Push(&first.entry, &o.entry)
	})
	if o.spins {
		w.addSpin(a, o, nil)
	}
	if w.whole {
		a.then("Arm", func() { w.poking(l.watch.Arm); a.finish() })
		return
	}
	a.then("arm", func() {
		if !l.watch.arm() {
			a.next++
		}
	})
	a.then("enlist", func() { w.reactor.enlist(l.watch) })
	w.addPoke(a)
}

// addSpin ends the actor's part if it sees the op finish.
func (w *world) addSpin(a *actor, o *op, ready func() bool) {
	watch := o.lane.watch
	if w.whole {
		a.when("Spin", ready, func() {
			if watch.Spin(context.Background(), o.entry.Seq, estimate.Duration{}) {
				a.finish()
			}
		})
		return
	}
	a.when("read the counter", ready, func() {
		if a.local = watch.Reached(); a.local < o.entry.Seq {
			a.next, a.local = a.next+1, 0
		}
	})
	a.then("collect", func() { watch.collect(a.local, BySpin); a.finish() })
}

func (w *world) addPoke(a *actor) {
	if w.whole {
		a.then("Poke", func() { w.poking(w.reactor.Poke); a.owes = false })
		return
	}
	a.then("poke", func() {
		if w.reactor.poke() != parked {
			a.next, a.owes = a.next+1, false
		}
	})
	a.then("unpark", func() { w.poking(func() { w.reactor.unpark <- struct{}{} }); a.owes = false })
}

// poking runs a call that may unpark the reactor, without ever blocking in it.
func (w *world) poking(call func()) {
	had := w.takeToken()
	call()
	if had && w.takeToken() {
		w.violate("one park got two wake-ups")
	}
	if had {
		w.reactor.unpark <- struct{}{}
	}
}

func (w *world) takeToken() bool {
	select {
	case <-w.reactor.unpark:
		return true
	default:
		return false
	}
}

func (w *world) addDevice(l *lane, lastSeq uint64, silent bool) {
	a := w.newActor("device")
	for seq := uint64(1); seq <= lastSeq; seq++ {
		a.when("complete", func() bool { return l.enqueued >= seq }, func() {
			if silent && l.faulted {
				a.finish()
				return
			}
			l.word.Store(seq)
			a.owes = l.watch.notified
		})
		if l.watch.notified {
			w.addPoke(a)
		}
	}
}

func (w *world) addAwaiter(o *op) {
	w.addSpin(w.newActor("awaiter"), o, func() bool { return o.handedOn })
}

func (w *world) addCanceller(o *op) {
	w.newActor("canceller").when("cancel", func() bool { return o.ticket != Ticket{} }, func() { w.resolve(o) })
}

func (w *world) addFault(l *lane) {
	w.newActor("fault").then("Fail", func() {
		l.faulted = true
		w.poking(l.watch.Fail)
	})
}

// A stage is where the reactor is in its loop.
type stage uint8

const (
	toClearPoke stage = iota
	toAdopt
	toScan
	scanning
	toStop
	toRest
	toPark
	toNap
	inPark
	inNap
	gone
)

var stageNames = [...]string{"clearPoke", "adopt", "scan", "go on", "try to stop", "rest", "try to park", "try to nap", "wake", "endNap"}

// stepReactor follows the order of Reactor.run. It leaves out the policy: after
// any scan the reactor may sleep or spin, and a nap may end at any time.
func (w *world) stepReactor() {
	r := w.reactor
	from := w.stage
	w.stage = toClearPoke
	switch from {
	case toClearPoke:
		if w.stage = toScan; r.clearPoke() {
			w.stage = toAdopt
		}
	case toAdopt:
		r.adopt()
		w.stage = toScan
	case toScan:
		w.stage = scanning
		w.clock += int64(time.Hour) // so that a word is always due
		r.scan(w.clock)
		w.stage, w.scanLocals = toRest, w.scanLocals[:0]
		if w.word != nil && w.word.spec.user != userStays {
			w.stage = toStop
		}
	case toStop:
		if w.stage = toRest; r.tryStop() {
			w.stage = gone
		}
	case toRest:
		if w.stage = toNap; r.rest() == parked {
			w.stage = toPark
		}
	case toPark:
		if r.trySleep(parked) {
			w.stage = inPark
		}
	case toNap:
		if r.trySleep(napping) {
			w.stage = inNap
		}
	case inPark:
		w.takeToken()
	case inNap:
		r.endNap()
	}
}

func (w *world) reactorBlocked() bool {
	return w.stage == gone || w.stage == inPark && len(w.reactor.unpark) == 0
}
