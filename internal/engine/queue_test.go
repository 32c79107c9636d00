package engine

import (
	"context"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestQueueMatchesASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q queue
		var model []*record
		var turns []uint64
		most := 0
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				r := &record{cost: rapid.IntRange(1, 9).Draw(t, "cost")}
				r.turn = q.push(waiting{rec: r, cost: r.cost})
				model, turns = append(model, r), append(turns, r.turn)
				most = max(most, len(model))
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip("empty")
				}
				if q.head().rec != model[0] || q.pop() != model[0] {
					t.Fatal("not the oldest")
				}
				model = model[1:]
			},
			"withdraw": func(t *rapid.T) {
				turn := rapid.SampledFrom(append([]uint64{0}, turns...)).Draw(t, "turn")
				before := len(model)
				model = slices.DeleteFunc(model, func(r *record) bool { return r.turn == turn })
				if got, want := q.withdraw(turn), len(model) < before; got != want {
					t.Fatalf("withdraw = %t", got)
				}
			},
			"": func(t *rapid.T) {
				commands := 0
				for _, r := range model {
					commands += r.cost
				}
				if q.live != len(model) || q.commands != commands || (q.head() == nil) != (len(model) == 0) || cap(q.items) > 5*most+4 {
					t.Fatalf("%+v, for %d ops of %d commands", q, len(model), commands)
				}
			},
		})
	})
}

func TestARelayEndsWithItsContextOrWhenReplaced(t *testing.T) {
	first, cancelFirst := context.WithCancel(t.Context())
	defer cancelFirst()
	second, cancelSecond := context.WithCancel(t.Context())
	var s relays
	for i := 1; i <= 2*relayAfter; i++ {
		if got := s.note(first.Done()); got != (i == relayAfter) {
			t.Fatalf("note %d = %t", i, got)
		}
	}

	s.start(first)
	outlet := s.outlet(first.Done(), 1)
	if outlet == first.Done() || isClosed(outlet) || s.outlet(second.Done(), 1) != second.Done() {
		t.Fatal("the relay does not stand in for its own context alone")
	}
	s.start(second)
	if !isClosed(outlet) || s.outlet(first.Done(), 1) != first.Done() {
		t.Fatal("the waiters of a replaced relay were not sent back to their context")
	}
	outlet = s.outlet(second.Done(), 2)
	cancelSecond()
	<-outlet
	s.replace(nil)
}
