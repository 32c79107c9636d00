package engine

import (
	"errors"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// The ring has about as many events as a lane has ops in flight at most.
const eventPages, eventsPerPage = 16, 16

// events is a lane's ring of events, which other lanes wait for. Each event was recorded just
// after the op with its sequence number. When the ring wraps, a waiter gets a later op's event,
// which is late but safe.
type events struct {
	// ring grows a page at a time, so that a lane that does little costs little.
	ring [eventPages]atomic.Pointer[[eventsPerPage]opEvent]
	// spare is for this lane's waits for ops that left no event.
	spare driver.Event
}

type opEvent struct {
	seq   atomic.Uint64 // publishes event
	event driver.Event
}

// at is the place of an op's event, for the lane's issuer.
func (e *events) at(seq uint64) *opEvent {
	page := &e.ring[seq/eventsPerPage%eventPages]
	if page.Load() == nil {
		page.Store(new([eventsPerPage]opEvent))
	}
	return &page.Load()[seq%eventsPerPage]
}

// after is the first event recorded behind the ops from seq to last, or nil. Ops that share a
// signal have one event, behind the last of them.
func (e *events) after(seq, last uint64) driver.Event {
	for at := seq; at <= min(last, seq+eventPages*eventsPerPage); at++ {
		if page := e.ring[at/eventsPerPage%eventPages].Load(); page != nil && page[at%eventsPerPage].seq.Load() >= at {
			return page[at%eventsPerPage].event
		}
	}
	return nil
}

// needsEvent leaves out Run, as work that depends on a Run is rarely submitted before the Run returns.
// On an adopted stream an event recorded later would also stand for the owner's later work.
func (s *submission) needsEvent() bool {
	return (s.mode != running && s.draft.plan.Effects) || s.lane.adoption != nil
}

// recordAfter records an event behind the op with number seq, which is last on the stream. If
// that fails, waitFor still works.
func (l *lane) recordAfter(seq uint64) (recorded bool) {
	at := l.events.at(seq)
	if l.dev.domain.Checked(l.recordEvent(&at.event)) != nil {
		return false
	}
	at.seq.Store(seq)
	return true
}

// recordEvent records an event, made on first use, at the end of the lane.
func (l *lane) recordEvent(event *driver.Event) error {
	if *event == nil {
		made, err := l.dev.domain.Driver.NewEvent(false)
		if err != nil {
			return err
		}
		*event = made
	}
	return l.stream.Record(*event)
}

// waitFor waits for the event of the other lane's op or, if the op left none, for all that the other lane holds now.
func (l *lane) waitFor(other *lane, seq uint64) error {
	if event := other.events.after(seq, other.progress.seq.Load()); event != nil {
		return l.stream.Wait(event)
	}
	if err := other.recordEvent(&l.events.spare); err != nil {
		return err
	}
	return l.stream.Wait(l.events.spare)
}

func (e *events) destroy() (err error) {
	for i := range e.ring {
		page := e.ring[i].Load()
		for j := 0; page != nil && j < len(page); j++ {
			if event := page[j].event; event != nil {
				err = errors.Join(err, event.Destroy())
			}
		}
	}
	if e.spare != nil {
		err = errors.Join(err, e.spare.Destroy())
	}
	return err
}
