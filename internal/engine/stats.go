package engine

import (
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

func (c *counts) add(o Outcome) { c.resolved[o].Add(1) }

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
	refused       [outcomes]atomic.Uint64
	held          counts // of ops that ended in the backlog
	dropped       atomic.Uint64
	eventsDropped atomic.Uint64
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
	s.Submitted, s.Dropped = s.Failed+s.Cancelled, s.Cancelled+t.dropped.Load()
	t.held.addTo(&s)
	// Under the backlog's lock, no op is seen both held and on a lane.
	d.backlog.mu.Lock()
	if d.backlog.machine != nil {
		s.Held = d.backlog.machine.Held()
	}
	s.Submitted, s.InFlight = s.Submitted+d.backlog.submitted, s.Held
	for _, l := range d.lanes.list() {
		s.InFlight += int(l.load.Load())
	}
	d.backlog.mu.Unlock()
	for _, l := range d.lanes.list() {
		l.addTo(&s)
	}

	s.ReservedBytes = d.store.Reserved()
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
	l.counts.addTo(s)
	l.mu.Lock()
	s.Submitted += l.submitted
	l.mu.Unlock()
	if since, ok := l.watch.Oldest(); ok {
		s.OldestInFlight = max(s.OldestInFlight, time.Duration(reactor.Now()-since))
	}
}
