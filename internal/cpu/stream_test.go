package cpu

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func TestCommandsRunInOrderAfterEnqueueReturns(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		s, a, b := r.stream(nil), r.alloc(6), r.alloc(6)
		gate := r.block(s)
		pattern := []byte{1, 2, 3}
		r.ok(s.Fill(a.Whole(), pattern))
		pattern[0] = 9
		r.ok(s.Fill(a.Whole().Sub(4, 1), pattern[:1]), s.Copy(b.Whole(), a.Whole()))
		for seq := range uint64(10_000) {
			r.ok(s.Signal(seq + 1))
		}
		r.settlesAt(s, 0)
		r.ok(s.Query())
		close(gate)
		r.ok(s.Sync())
		if want := []byte{1, 2, 3, 1, 9, 3}; !bytes.Equal(b.Bytes, want) {
			r.Errorf("got %v, want %v", b.Bytes, want)
		}
		r.settlesAt(s, 10_000)
	})
}

func TestNotifyFollowsTheCounterOnlyInCallbackMode(t *testing.T) {
	for callback, want := range map[bool][]uint64{false: nil, true: {3, 7}} {
		r := open(t, driver.Config{Callback: callback})
		var s *stream
		var seen []uint64
		s = r.stream(func() { seen = append(seen, s.Counter().Word.Load()) })
		r.ok(s.Signal(3), s.Signal(7), s.Sync())
		if c := s.Counter(); c.Notified != callback || c.Word.Load() != 7 || !slices.Equal(seen, want) {
			t.Errorf("callback %v: Notified %v, word %d, notified at %v", callback, c.Notified, c.Word.Load(), seen)
		}
	}
}

func TestFailedHostCallSkipsWorkUpToTheSignal(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		s, other, m, e := r.stream(nil), r.stream(nil), r.alloc(2), r.event(false)
		gate := r.block(other)
		calls := 0
		count := r.bind(func(grid) { calls++ })
		r.ok(other.Record(e),
			s.Fill(m.Whole().Sub(0, 1), []byte{1}),
			s.RunHost(func() bool { return false }),
			s.Launch(count),
			s.RunHost(func() bool { calls++; return true }),
			s.Fill(m.Whole(), []byte{2}),
			s.Copy(m.Whole().Sub(1, 1), m.Whole().Sub(0, 1)),
			s.Wait(e),
			s.Signal(1),
			s.RunHost(func() bool { return true }),
			s.Launch(count))
		r.settlesAt(s, 0)
		close(gate)
		r.settlesAt(s, 1)
		if calls != 1 || !bytes.Equal(m.Bytes, []byte{1, poison}) {
			r.Errorf("%d calls, memory %v", calls, m.Bytes)
		}
	})
}

func TestIssue(t *testing.T) {
	r := open(t, driver.Config{})
	s := r.stream(nil)
	var order []byte
	step := func(name byte) driver.Launch { return r.bind(func(grid) { order = append(order, name) }) }
	a, b, foreign := step('a'), step('b'), open(t, driver.Config{}).bind(func(grid) {})
	for _, c := range []struct {
		launches []driver.Launch
		order    string
		err      error
	}{
		{nil, "", nil},
		{[]driver.Launch{a, b, b}, "abb", nil},
		{[]driver.Launch{a, b, b, a}, "abba", nil},
		{[]driver.Launch{b, foreign, a}, "b", driver.ErrForeign},
		{[]driver.Launch{"no launch"}, "", driver.ErrForeign},
	} {
		order = nil
		var work driver.Work
		for _, l := range c.launches {
			work.Commands = append(work.Commands, driver.Command{Launch: l})
		}
		s.Issue(&driver.Batch{Works: []*driver.Work{&work}})
		done, err := work.Done, work.Err
		clear(work.Commands)
		r.fails(err, c.err)
		r.ok(s.Sync())
		if string(order) != c.order || done != len(c.order) {
			t.Errorf("ran %q, done %d; want %q", order, done, c.order)
		}
	}
}

func TestWaitCapturesTheEventAsItIsNow(t *testing.T) {
	for _, timing := range []bool{false, true} {
		inBubble(t, driver.Config{}, func(r rig) {
			producer, consumer, e := r.stream(nil), r.stream(nil), r.event(timing)
			r.ok(consumer.Wait(e), consumer.Signal(1))
			first := r.block(producer)
			r.ok(producer.Record(e), consumer.Wait(e), consumer.Signal(2))
			second := r.block(producer)
			r.ok(producer.Record(e), consumer.Wait(e), consumer.Signal(3))
			r.ok(r.stream(nil).Record(e), e.Destroy())
			r.settlesAt(consumer, 1)
			close(first)
			r.settlesAt(consumer, 2)
			close(second)
			r.settlesAt(consumer, 3)

			r.fails(consumer.Wait(e), driver.ErrFreed)
			r.fails(consumer.Record(open(r, driver.Config{}).event(false)), driver.ErrForeign)
		})
	}
}

func TestEventsOrderMemoryAcrossStreams(t *testing.T) {
	const rounds = 2000
	r := open(t, driver.Config{})
	streams, turn, noise := []*stream{r.stream(nil), r.stream(nil), r.stream(nil)}, r.event(false), r.event(true)
	var wg sync.WaitGroup
	for _, s := range streams {
		wg.Go(func() {
			for range rounds {
				if s.Record(noise) != nil || s.Query() != nil || s.Sync() != nil {
					t.Error("a concurrent call failed")
				}
			}
		})
	}
	var order []int
	for i := range rounds {
		s := streams[i%len(streams)]
		r.ok(s.Wait(turn), s.Wait(noise), s.RunHost(func() bool { order = append(order, i); return true }), s.Record(turn))
	}
	wg.Wait()
	r.ok(streams[0].Wait(turn), streams[0].Sync())
	if len(order) != rounds || !slices.IsSorted(order) {
		t.Errorf("%d steps ran, sorted: %v", len(order), slices.IsSorted(order))
	}
}

func TestEventTiming(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		s, start, end := r.stream(nil), r.event(true), r.event(true)
		second := r.bind(func(grid) { time.Sleep(time.Second) })
		r.ok(s.Launch(second), s.Record(start), s.Record(end), s.Launch(second), s.Launch(second), s.Record(end))
		time.Sleep(1500 * time.Millisecond)
		r.fails(errorOf(end.Since(start)), driver.ErrInvalid, "reached")
		r.ok(s.Sync())
		if got, err := end.Since(start); got != 2*time.Second || err != nil {
			r.Errorf("got %v, %v", got, err)
		}
		r.fails(errorOf(end.Since(r.event(false))), driver.ErrInvalid, "without timing")
	})
}

func TestHoldStopsEveryStreamUntilAllAreReleased(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		running := r.stream(nil)
		gate := r.block(running)
		r.ok(running.Signal(1))
		synctest.Wait()
		first, second := r.dev.Hold(), r.dev.Hold()
		late := r.stream(nil)
		r.ok(late.Signal(1))
		close(gate)
		first()
		first()
		r.settlesAt(running, 0)
		r.settlesAt(late, 0)
		second()
		r.settlesAt(running, 1)
		r.settlesAt(late, 1)
	})
}

func TestDestroyJoinsAStuckStream(t *testing.T) {
	inBubble(t, driver.Config{}, func(r rig) {
		producer, waiting, held, e := r.stream(nil), r.stream(nil), r.stream(nil), r.event(false)
		gate := r.block(producer)
		r.ok(producer.Record(e), waiting.Wait(e), waiting.Signal(1))
		synced := make(chan error)
		go func() { synced <- waiting.Sync() }()
		synctest.Wait()
		r.ok(waiting.Destroy(), waiting.Destroy())
		r.fails(<-synced, driver.ErrClosed)
		r.fails(waiting.Signal(2), driver.ErrClosed)

		release := r.dev.Hold()
		r.ok(held.Signal(1))
		synctest.Wait()
		r.ok(held.Destroy())
		release()

		destroyed := make(chan error, 1)
		go func() { destroyed <- producer.Destroy() }()
		synctest.Wait()
		if len(destroyed) > 0 {
			r.Error("Destroy returned while a kernel was running")
		}
		close(gate)
		r.ok(<-destroyed)
		r.settlesAt(waiting, 0)
		r.settlesAt(held, 0)
	})
}

func BenchmarkLaunchAndSync(b *testing.B) {
	r := open(b, driver.Config{})
	s, l := r.stream(nil), r.bind(func(grid) {})
	b.ReportAllocs()
	for b.Loop() {
		r.ok(s.Launch(l), s.Sync())
	}
}
