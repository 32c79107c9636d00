package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/poller"
)

// A laneSet holds a device's lanes until it closes. The lanes of closed streams
// are reused rather than destroyed, so an ordering edge never names a dead one.
type laneSet struct {
	all atomic.Pointer[[]*Lane] // written under mu

	mu    sync.Mutex
	spare []*Lane // mu
}

func (s *laneSet) list() []*Lane {
	if all := s.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (d *Device) openLanes() error {
	queues := max(d.info.Queues, 1)
	count := min(queues, defaultLanes)
	if d.cfg.Lanes > 0 {
		count = min(queues, d.cfg.Lanes)
	}
	if count < d.cfg.Lanes {
		d.log.Warn("fewer lanes than asked for; on CUDA, CUDA_DEVICE_MAX_CONNECTIONS raises the limit",
			"asked", d.cfg.Lanes, "queues", queues)
	}
	if d.cfg.Policy == Single {
		count = 1
	}
	for range count {
		l, err := d.newLane(0)
		if err != nil {
			return err
		}
		d.own = append(d.own, l)
	}
	return nil
}

func (d *Device) newLane(priority int) (*Lane, error) {
	l := &Lane{dev: d, priority: priority}
	err := d.call(func() (err error) {
		l.stream, err = d.drv.NewStream(priority, d.reactor.Poke)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a stream on %s: %w", d, err)
	}
	counter := l.stream.Counter()
	l.counter = counter.Word
	l.ordered.Store(counter.Word.Load())
	l.enqueued.seq.Store(counter.Word.Load())
	l.enqueued.advanced.L = &l.enqueued.mu
	l.fuser, _ = l.stream.(driver.Fuser)
	l.watch = d.reactor.Watch(poller.Counter{
		Word: counter.Word, Notified: counter.Notified, Refresh: counter.Refresh,
		SpinBudget: d.cfg.SpinBudget, Retire: l.retire,
	})

	d.lanes.mu.Lock()
	l.id = len(d.lanes.list())
	d.lanes.all.Store(new(append(slices.Clone(d.lanes.list()), l)))
	d.lanes.mu.Unlock()
	// A Close or a fault may have gone through the lanes before this one was listed.
	return l, d.Err()
}

// borrowLane returns a lane with no work on it.
func (d *Device) borrowLane(priority int) (*Lane, error) {
	if err := d.begin(); err != nil {
		return nil, err
	}
	defer d.active.leave()

	s := &d.lanes
	s.mu.Lock()
	for i, l := range s.spare {
		if l.priority == priority && l.load.Load() == 0 {
			s.spare = slices.Delete(s.spare, i, i+1)
			s.mu.Unlock()
			return l, nil
		}
	}
	s.mu.Unlock()
	return d.newLane(priority)
}

func (s *laneSet) giveBack(l *Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spare = append(s.spare, l)
}

func (d *Device) pick(p *Plan) *Lane {
	if len(d.own) == 1 {
		return d.own[0]
	}
	if d.cfg.Policy == RoundRobin {
		return d.own[(d.turn.Add(1)-1)%uint32(len(d.own))]
	}
	// An op that must wait for the last one on a lane loses nothing by following
	// it there, and leaves the other lanes free.
	for _, u := range p.uses {
		if l := u.res.order.writingTail(); l != nil && l.id < len(d.own) {
			return l
		}
	}
	best, least := d.own[0], d.own[0].load.Load()
	for _, l := range d.own[1:] {
		if least == 0 {
			break
		}
		if load := l.load.Load(); load < least {
			best, least = l, load
		}
	}
	return best
}

func (l *Lane) destroy() error {
	errs := []error{}
	if l.dev.failed() != nil {
		// Work may still be running, and may be using the cache.
		errs = append(errs, l.stream.Destroy(), l.cache.destroy())
	} else {
		errs = append(errs, l.cache.destroy(), l.stream.Destroy())
	}
	for i := range l.marks {
		if event := l.marks[i].event; event != nil {
			errs = append(errs, event.Destroy())
		}
	}
	if l.spareEvent != nil {
		errs = append(errs, l.spareEvent.Destroy())
	}
	return errors.Join(errs...)
}
