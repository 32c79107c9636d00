package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/internal/reactor"
)

// Outcome is how an op resolved.
type Outcome uint8

// The outcomes.
const (
	Completed Outcome = iota
	Failed
	Cancelled
	outcomes
)

// counts are kept per lane, so that busy lanes share no cache line.
type counts struct {
	resolved             [outcomes]atomic.Uint64
	ended                [reactor.ByFailure]atomic.Uint64
	wasted               atomic.Uint64
	fused                atomic.Uint64
	uploaded, downloaded atomic.Uint64
}

func (c *counts) issued(fused, uploaded, downloaded int) {
	if fused > 0 {
		c.fused.Add(uint64(fused))
	}
	if uploaded+downloaded > 0 {
		c.uploaded.Add(uint64(uploaded))
		c.downloaded.Add(uint64(downloaded))
	}
}

// totals are the device's counts of what happens off the lanes, or seldom.
type totals struct {
	// refused is the ops that never reached a lane, and uncounted those of them that the gate never held either.
	refused       [outcomes]atomic.Uint64
	uncounted     atomic.Uint64
	dropped       atomic.Uint64
	eventsDropped atomic.Uint64
	_             [64]byte
	busy          busyTime
}

func (t *totals) turnedAway(outcome Outcome, counted bool) {
	if !counted {
		t.uncounted.Add(1)
	}
	t.refused[outcome].Add(1)
}

// busyTime adds up the time for which any lane has had work.
type busyTime struct {
	mu           sync.Mutex // taken under a lane's
	lanes        int        // mu
	total, since int64      // mu
}

// note follows a lane's change between idle and busy.
func (b *busyTime) note(busy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case busy && b.lanes == 0:
		b.since = reactor.Now()
	case !busy && b.lanes == 1:
		b.total += reactor.Now() - b.since
	}
	if busy {
		b.lanes++
	} else {
		b.lanes--
	}
}

func (b *busyTime) read() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lanes == 0 {
		return time.Duration(b.total)
	}
	return time.Duration(b.total + reactor.Now() - b.since)
}

// Stats is documented on devctx.Stats, which converts from it.
type Stats struct {
	Submitted, Completed, Failed, Cancelled uint64
	Fused                                   uint64
	BySpin, ByPoll, ByCallback              uint64
	InFlight                                int
	OldestInFlight                          time.Duration
	Lanes                                   int
	Buffers, HostBuffers, Modules, Graphs   int
	DeviceBytes, ReservedBytes              int64
	HostBytes, StagingBytes, PinnedBytes    int64
	Collected                               uint64
	BytesUploaded, BytesDownloaded          uint64
	EventsDropped                           uint64
	Held                                    int
	Dropped, Wasted                         uint64
	AllocsWaiting, Signals                  int
	Busy                                    time.Duration
}

// Stats reads the counts without stopping the device.
func (d *Device) Stats() Stats {
	t, u := &d.totals, d.store.Usage()
	s := Stats{
		Failed: t.refused[Failed].Load(), Cancelled: t.refused[Cancelled].Load(), EventsDropped: t.eventsDropped.Load(),
		Buffers: u.Buffers, HostBuffers: u.HostBuffers, Modules: u.Modules, Graphs: u.Graphs, Collected: u.Collected,
		DeviceBytes: u.DeviceBytes, HostBytes: u.HostBytes, PinnedBytes: u.PinnedBytes, StagingBytes: int64(d.staging.Lent()),
		AllocsWaiting: u.AllocsWaiting, Signals: u.Signals,
	}
	s.Submitted, s.Dropped = t.uncounted.Load()+d.gate.everHeld.Load(), s.Cancelled+t.dropped.Load()
	// Ops go from the gate to staging to a lane, so in the other order none is seen twice.
	for _, l := range d.lanes.list() {
		l.addTo(&s)
	}
	s.Held = d.staging.Waiting() + d.gate.machine.Held()
	s.InFlight, s.Busy, s.ReservedBytes = s.InFlight+s.Held, t.busy.read(), d.store.Reserved()
	return s
}

func (c *counts) addTo(s *Stats) {
	s.Wasted += c.wasted.Load()
	s.Completed += c.resolved[Completed].Load()
	s.Failed += c.resolved[Failed].Load()
	s.Cancelled += c.resolved[Cancelled].Load()
	s.Fused += c.fused.Load()
	s.BytesUploaded += c.uploaded.Load()
	s.BytesDownloaded += c.downloaded.Load()
	s.BySpin += c.ended[reactor.BySpin].Load()
	s.ByPoll += c.ended[reactor.ByPoll].Load()
	s.ByCallback += c.ended[reactor.ByCallback].Load()
}

func (l *lane) addTo(s *Stats) {
	s.Lanes++
	s.InFlight += int(l.load.Load())
	l.counts.addTo(s)
	l.mu.Lock()
	s.Submitted += l.submitted
	l.mu.Unlock()
	if since, ok := l.watch.Oldest(); ok {
		s.OldestInFlight = max(s.OldestInFlight, time.Duration(reactor.Now()-since))
	}
}
