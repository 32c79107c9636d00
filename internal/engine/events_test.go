package engine

import (
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type numberedEvent struct {
	driver.Event
	seq uint64
}

func TestAnOpWithNoEventHasThatOfTheNext(t *testing.T) {
	const ring = eventPages * eventsPerPage
	var m events
	for _, seq := range []uint64{3, 5, 40, ring + 5} {
		m.at(seq).event = numberedEvent{seq: seq}
		m.at(seq).seq.Store(seq)
	}
	for seq, want := range map[uint64]uint64{1: 3, 3: 3, 5: ring + 5, 6: 40, 41: ring + 5, ring + 3: ring + 5, ring + 6: 0} {
		if got, _ := m.after(seq, ring+50).(numberedEvent); got.seq != want {
			t.Errorf("op %d has the event of %d, want %d", seq, got.seq, want)
		}
	}
}
