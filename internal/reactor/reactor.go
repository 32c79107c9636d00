package reactor

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// Shared is the reactor that serves the process.
var Shared = New()

// A Reactor drives a machine from one goroutine, which runs while it has users, or
// words with waiters.
type Reactor struct {
	machine
	_ [64]byte // pokes and spinners write different cache lines

	spinners     atomic.Int32
	spinnerLimit atomic.Int32
	ended        [ByFailure]atomic.Uint64
	naps, parks  atomic.Uint64
	watching     atomic.Int32

	Slots Slots

	runnable [1]metrics.Sample // the reactor's own
	sleeper  sleeper
	unpark   chan struct{}
	// fakeClock says that time passes only while every goroutine is blocked.
	fakeClock bool

	life  sync.Mutex
	users int // life
}

// New makes a reactor with no users.
func New() *Reactor {
	r := &Reactor{
		unpark: make(chan struct{}, 1), sleeper: newSleeper(),
		runnable: [1]metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}},
	}
	r.unused.Store(true)
	return r
}

// NewForBubble makes a reactor that may live in the caller's synctest bubble. Nothing
// spins on it, and it naps on Go timers, so the bubble settles and its clock advances.
func NewForBubble() *Reactor {
	r := New()
	r.sleeper, r.fakeClock = newTimerSleeper(), true
	return r
}

// Acquire adds a user, which keeps the goroutine running.
func (r *Reactor) Acquire() {
	r.life.Lock()
	defer r.life.Unlock()
	r.countProcs()
	if r.users++; r.users == 1 {
		r.unused.Store(false)
		r.start()
	}
}

// Release drops a user. The last waits for the goroutine to end, unless words need it.
func (r *Reactor) Release() {
	r.life.Lock()
	defer r.life.Unlock()
	if r.users--; r.users == 0 {
		stopTried := r.disuse()
		r.Poke()
		<-stopTried
	}
}

func (r *Reactor) start() {
	if r.claimStart() {
		go r.run()
	}
}

// Poke makes the reactor scan again before it sleeps.
func (r *Reactor) Poke() {
	switch r.poke() {
	case napping:
		r.sleeper.interrupt(&r.phase)
	case parked:
		r.unpark <- struct{}{}
	}
}

const (
	// Completions less than streakGap spin budgets apart "keep coming".
	streakGap = 4
	// yieldEvery bounds how long a spinning reactor holds up its run queue.
	yieldEvery = 50 * microsecond
)

func (r *Reactor) run() {
	var budget, finishedAt, yieldedAt int64
	spinUntil := Now() // not 0: on a fake clock, Now is negative
	// undisturbed: nothing has happened since the last yield but naps and scans.
	undisturbed := false
	for {
		if r.clearPoke() {
			undisturbed = false
			r.adopt()
			if len(r.busy) > 0 {
				budget = r.spinBudget()
			}
		}
		now := Now()
		finished := r.scan(now)
		if n := int32(len(r.busy)); n != r.watching.Load() {
			r.watching.Store(n)
		}
		if r.tryStop() {
			return
		}

		if finished {
			if now-finishedAt < streakGap*budget {
				spinUntil = now + budget
			}
			finishedAt, yieldedAt, undisturbed = now, now, false
			// The goroutines just woken are in this processor's queue. Parking lets
			// them run as well as yielding does, and wakes no other thread.
			if len(r.busy)+r.words.count > 0 || now < spinUntil || !r.park() {
				runtime.Gosched()
			}
			continue
		}
		nap := r.shortestNap(now)
		alone := r.spinnerLimit.Load() == 0
		switch {
		case nap == 0 || now < spinUntil:
			if now-yieldedAt > yieldEvery || alone {
				yieldedAt = now
				runtime.Gosched()
			}
		case r.rest() == parked:
			if r.park() {
				yieldedAt = Now()
			}
		default:
			// A napping thread keeps its processor, and its run queue with it. But
			// a yield wakes another thread, which costs more than the nap.
			if (!undisturbed || alone) && !r.fakeClock {
				runtime.Gosched()
				r.countProcs()
				if r.othersWaiting() {
					continue
				}
			}
			r.napUntil(now + nap)
			yieldedAt, undisturbed = Now(), true
		}
	}
}

func (r *Reactor) spinBudget() (budget int64) {
	for _, w := range r.busy {
		budget = max(budget, w.budget)
	}
	return budget
}

func (r *Reactor) shortestNap(now int64) int64 {
	nap := thriftyNap
	if w := r.words.first(); w != nil {
		nap = min(longestNap, max(0, w.look.due-now))
	}
	for _, w := range r.busy {
		if !w.notified {
			nap = min(nap, w.pace.nap(now, w.budget))
		}
	}
	return nap
}

// othersWaiting reports whether any goroutine is waiting for a processor. Then the
// reactor takes turns with them instead of napping on one.
func (r *Reactor) othersWaiting() bool {
	metrics.Read(r.runnable[:])
	value := r.runnable[0].Value
	return value.Kind() == metrics.KindUint64 && value.Uint64() > 0
}

func (r *Reactor) park() bool {
	r.countProcs()
	if !r.trySleep(parked) {
		return false
	}
	r.parks.Add(1)
	<-r.unpark
	return true
}

func (r *Reactor) napUntil(due int64) {
	if nap := due - Now(); nap > 0 && r.trySleep(napping) {
		r.naps.Add(1)
		r.sleeper.nap(&r.phase, nap)
		r.endNap()
	}
}

// Stats counts a reactor's work since it was made.
type Stats struct {
	BySpin, ByPoll, ByCallback uint64
	Naps, Parks                uint64
	BusyLanes                  int
	Slots, SlotsInUse          int
	Parked                     bool
}

// Stats reads the counts, without stopping the reactor.
func (r *Reactor) Stats() Stats {
	s := Stats{
		BySpin: r.ended[BySpin].Load(), ByPoll: r.ended[ByPoll].Load(), ByCallback: r.ended[ByCallback].Load(),
		Naps: r.naps.Load(), Parks: r.parks.Load(),
		BusyLanes: int(r.watching.Load()), Parked: r.phase.Load() == parked,
	}
	s.Slots, s.SlotsInUse = r.Slots.count()
	return s
}
