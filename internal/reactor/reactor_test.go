package reactor

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/internal/estimate"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); runtime.Gosched() {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func running(t *testing.T) *Reactor {
	r := New()
	r.Acquire()
	t.Cleanup(r.Release)
	return r
}

// A counted is a watch whose entries each report their ending on a channel.
type counted struct {
	*Watch
	word atomic.Uint64
}

func newCounted(r *Reactor, c Counter) *counted {
	w := new(counted)
	c.Word = &w.word
	c.Retire = func(chain *Entry, by Ending) {
		for e := chain; e != nil; e = e.Next {
			e.Owner.(chan Ending) <- by
		}
	}
	w.Watch = r.Watch(c)
	return w
}

func (w *counted) push(seq uint64) chan Ending {
	ended := make(chan Ending, 2) // room for a wrong second ending
	e := &Entry{Seq: seq, Since: Now(), Owner: ended}
	w.Push(e, e)
	return ended
}

func (w *counted) complete(seq uint64) {
	w.word.Store(seq)
	if w.notified {
		w.reactor.Poke()
	}
}

func wantEnding(t *testing.T, ended chan Ending, want Ending) {
	t.Helper()
	select {
	case got := <-ended:
		if got != want || len(ended) > 0 {
			t.Errorf("ending %d and %d more, want only %d", got, len(ended), want)
		}
	case <-time.After(patience):
		t.Fatal("the entry was never retired")
	}
}

func TestPolledWorkIsNappedOnAndThenTheReactorParks(t *testing.T) {
	r := running(t)
	w := newCounted(r, Counter{SpinBudget: time.Microsecond})
	ended := w.push(1)
	w.Arm()
	eventually(t, "the reactor has napped", func() bool { return r.Stats().Naps > 1 })
	if s := r.Stats(); s.Parked || s.BusyLanes != 1 || len(ended) > 0 {
		t.Errorf("with work pending: %+v, and %d endings", s, len(ended))
	}
	w.complete(1)
	wantEnding(t, ended, ByPoll)
	eventually(t, "the reactor parks", func() bool { return r.Stats().Parked })
	if s := r.Stats(); s.ByPoll != 1 || s.BusyLanes != 0 {
		t.Errorf("when idle: %+v", s)
	}
}

func TestOnlyWorkPastItsTimeIsOverdue(t *testing.T) {
	const after = time.Hour
	calls := 0
	w := newCounted(New(), Counter{Overdue: func() { calls++ }, OverdueAfter: after})
	w.push(1)
	w.push(2)
	now, _ := w.Oldest()
	for i, step := range []struct {
		later   time.Duration
		reached uint64
		calls   int
	}{
		{after - 1, 0, 0}, {1, 0, 1}, {1, 0, 2},
		// The second entry's time starts when the first ends.
		{after, 1, 2}, {after - 1, 1, 2}, {1, 1, 3},
		{after, 2, 3}, {after, 2, 3},
	} {
		now += int64(step.later)
		w.complete(step.reached)
		if w.poll(now); calls != step.calls {
			t.Fatalf("%d calls after step %d, want %d", calls, i, step.calls)
		}
	}
}

func TestNotifiedWorkNeedsNoPolling(t *testing.T) {
	r := running(t)
	w := newCounted(r, Counter{Notified: true})
	ended := w.push(1)
	w.Arm()
	eventually(t, "the reactor parks", func() bool { s := r.Stats(); return s.Parked && s.BusyLanes == 1 })
	w.complete(1)
	wantEnding(t, ended, ByCallback)
	if s := r.Stats(); s.Naps != 0 || s.ByCallback != 1 {
		t.Errorf("%+v", s)
	}
}

func TestRefreshAdvancesTheCounter(t *testing.T) {
	var w *counted
	w = newCounted(running(t), Counter{Refresh: func() { w.word.Add(1) }})
	ended := w.push(5)
	w.Arm()
	wantEnding(t, ended, ByPoll)
}

func TestNoWakeUpIsLost(t *testing.T) {
	for _, c := range []Counter{{}, {Notified: true}, {SpinBudget: 5 * time.Microsecond}, {Notified: true, SpinBudget: 5 * time.Microsecond}} {
		t.Run(fmt.Sprintf("notified=%t, budget=%s", c.Notified, c.SpinBudget), func(t *testing.T) {
			const lanes, rounds = 3, 500
			r := running(t)
			var all sync.WaitGroup
			for range lanes {
				w := newCounted(r, c)
				all.Go(func() {
					for seq := uint64(1); seq <= rounds; seq++ {
						all.Go(func() { w.complete(seq) })
						ended := w.push(seq)
						if seq%2 == 0 || !w.Spin(context.Background(), seq, estimate.Duration{}) {
							w.Arm()
						}
						select {
						case <-ended:
						case <-time.After(patience):
							t.Errorf("entry %d was never retired", seq)
							return
						}
					}
				})
			}
			all.Wait()
			if s := r.Stats(); s.BySpin+s.ByPoll+s.ByCallback != lanes*rounds {
				t.Errorf("%+v, want %d endings", s, lanes*rounds)
			}
		})
	}
}

func TestTheGoroutineLastsAsLongAsItsUsers(t *testing.T) {
	r := New()
	w := newCounted(r, Counter{})
	for seq := uint64(1); seq <= 20; seq++ {
		r.Acquire()
		r.Acquire()
		ended := w.push(seq)
		w.Arm()
		r.Release()
		w.complete(seq)
		wantEnding(t, ended, ByPoll)
		r.Release()
		r.Poke()
	}
	goleak.VerifyNone(t)
}

func TestFailKeepsFinishedWorkAndFailsTheRest(t *testing.T) {
	w := newCounted(New(), Counter{})
	finished, pending := w.push(1), w.push(2)
	w.complete(1)
	w.Fail()
	wantEnding(t, finished, ByPoll)
	wantEnding(t, pending, ByFailure)
	wantEnding(t, w.push(3), ByFailure)
	if _, waiting := w.Oldest(); waiting {
		t.Error("a failed watch holds an entry")
	}
}

func TestSpinRetiresOnlyWhatHasEnded(t *testing.T) {
	r := New()
	r.countProcs()
	w := newCounted(r, Counter{SpinBudget: time.Microsecond})
	first, second, third := w.push(1), w.push(2), w.push(3)
	w.complete(2)
	if w.Spin(context.Background(), 3, estimate.Duration{}) {
		t.Error("Spin saw unfinished work end")
	}
	if !w.Spin(context.Background(), 2, estimate.Duration{}) {
		t.Error("Spin missed finished work")
	}
	wantEnding(t, first, BySpin)
	wantEnding(t, second, BySpin)
	if len(third) > 0 || r.spinners.Load() != 0 {
		t.Errorf("%d early endings, and %d spinners left", len(third), r.spinners.Load())
	}
}

func TestNobodySpinsWithNoBudgetOrOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for procs, budget := range map[int]time.Duration{1: time.Second, 4: 0} {
		runtime.GOMAXPROCS(procs)
		r := New()
		r.countProcs()
		looks := 0
		newCounted(r, Counter{SpinBudget: budget, Refresh: func() { looks++ }}).Spin(context.Background(), 1, estimate.Duration{})
		if looks > 1 {
			t.Errorf("%d looks at the counter with %d processors and a budget of %s", looks, procs, budget)
		}
	}
}

// The explorer cannot stop a scan between its last look at a watch and disarm.
func TestDisarmLosesToAPush(t *testing.T) {
	w := newCounted(New(), Counter{})
	w.arm()
	w.push(1)
	if w.disarm() || w.arm() {
		t.Error("a watch with an entry was disarmed")
	}
}

func TestAPokeCutsANapShort(t *testing.T) {
	r := New()
	r.trySleep(napping)
	woke := make(chan struct{})
	go func() {
		defer close(woke)
		for r.phase.Load() == napping {
			r.sleeper.nap(&r.phase, int64(2*patience))
		}
	}()
	// A short nap of our own lets the long one begin first, nearly always.
	other := New()
	other.trySleep(napping)
	other.sleeper.nap(&other.phase, int64(time.Millisecond))
	r.Poke()
	select {
	case <-woke:
	case <-time.After(patience):
		t.Fatal("the nap went on")
	}
}

func TestSprintSpinsOnlyForFreshWorkThatIsNextToEnd(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	const budget = time.Minute
	r := New()
	r.countProcs()
	var w *counted
	looks := 0
	w = newCounted(r, Counter{SpinBudget: budget, Refresh: func() {
		if looks++; looks == 100 {
			w.word.Store(1)
		}
	}})
	first, _ := w.push(1), w.push(2)

	w.Sprint(2, Now(), estimate.Duration{})
	w.Sprint(1, Now()-int64(budget), estimate.Duration{})
	if looks > 1 {
		t.Fatalf("%d looks for an entry that is behind another and one that is old", looks)
	}
	w.Sprint(1, Now(), estimate.Duration{})
	wantEnding(t, first, BySpin)
}

func TestTheReactorDoesNotNapOnTheOnlyProcessorWhileOthersWait(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	r := New()
	r.Acquire()
	defer r.Release()
	w := newCounted(r, Counter{})
	ended := w.push(1)
	w.Arm()
	for range 1000 {
		runtime.Gosched()
	}
	if naps := r.Stats().Naps; naps > 0 {
		t.Errorf("%d naps while this goroutine was runnable", naps)
	}
	w.complete(1)
	wantEnding(t, ended, ByPoll)
}

func TestSpinningEndsWithItsContext(t *testing.T) {
	w := newCounted(running(t), Counter{})
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if reached := w.spinUntil(ctx, 1, Now()+int64(time.Hour)); reached != 0 || ctx.Err() == nil {
		t.Errorf("the spin ended at %d, with the context's error %v", reached, ctx.Err())
	}
}
