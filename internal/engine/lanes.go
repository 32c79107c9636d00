package engine

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/order"
	"github.com/gpuasync/gpuasync/internal/reactor"
)

func (d *Device) openLanes() error {
	queues := max(d.domain.Info.Queues, 1)
	count := min(queues, defaultLanes)
	if d.cfg.Lanes > 0 {
		count = min(queues, d.cfg.Lanes)
	}
	if count < d.cfg.Lanes {
		d.domain.Log.Warn("fewer lanes than asked for; on CUDA, CUDA_DEVICE_MAX_CONNECTIONS raises the limit",
			"asked", d.cfg.Lanes, "queues", queues)
	}
	if d.cfg.Policy == Single {
		count = 1
	}
	for range count {
		l, err := d.newLane(laneClass{})
		if err != nil {
			return err
		}
		l.unordered = d.cfg.Policy != Single
		d.own = append(d.own, l)
	}
	if d.cfg.Policy == Single {
		return nil
	}
	var err error
	d.urgent.unlisted, err = d.makeLane(laneClass{priority: math.MaxInt})
	return err
}

// An urgentLane has the highest priority. It is made with the device, since making a stream can
// wait for running kernels, but joins the others only on first use.
type urgentLane struct {
	once     sync.Once
	unlisted *lane
	listed   *lane
}

func (d *Device) urgentLane() *lane {
	u := &d.urgent
	u.once.Do(func() {
		u.listed, u.unlisted = u.unlisted, nil
		u.listed.unordered = true
		_ = d.list(u.listed) // the lane refuses ops with the same error
	})
	return u.listed
}

func (d *Device) newLane(class laneClass) (*lane, error) {
	l, err := d.makeLane(class)
	if err != nil {
		return nil, err
	}
	return l, d.list(l)
}

func (d *Device) makeLane(class laneClass) (*lane, error) {
	l := &lane{dev: d, priority: class.priority}
	err := d.domain.Call(func() (err error) {
		if !class.adoptive {
			l.stream, err = d.domain.Driver.NewStream(class.priority, d.cfg.Reactor.Poke)
			return err
		}
		l.adoption = new(adoption)
		l.adoption.stream, err = d.domain.Driver.(driver.Adopter).NewAdoptiveStream(d.cfg.Reactor.Poke)
		l.stream = l.adoption.stream
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a stream on %s: %w", d, err)
	}
	counter := l.stream.Counter()
	limits := l.stream.BatchLimits()
	l.order = order.Lane{Counter: counter.Word, Owner: l}
	l.limits, l.issuer.lane = limits, l
	l.queue = admit.NewLane[*submission](d.cfg.QueueDepth,
		admit.Load{Commands: int32(limits.Commands), Launches: int32(limits.Launches), Signals: int32(limits.Signals)})
	if counter.MaxPending > 0 {
		l.leastCost = (d.cfg.QueueDepth + counter.MaxPending - 1) / counter.MaxPending
	}
	l.lastEnd.Store(reactor.Now())
	l.placed.Store(counter.Word.Load())
	l.progress.start(&l.order)
	l.watch = d.cfg.Reactor.Watch(reactor.Counter{
		Word: counter.Word, Notified: counter.Notified, Refresh: counter.Refresh, Yield: counter.InProcess,
		SpinBudget: d.cfg.SpinBudget, Retire: l.retire, Overdue: d.domain.StartProbing, OverdueAfter: domain.Overdue,
	})
	l.polled = !counter.Notified
	return l, nil
}

// list gives a lane its id.
func (d *Device) list(l *lane) error {
	d.lanes.add(l)
	// A Close or a fault may have gone through the lanes before this one was listed.
	err := d.Err()
	if err != nil {
		l.refuseAll(err)
	}
	return err
}

// borrowLane returns a lane with no work on it.
func (d *Device) borrowLane(class laneClass) (*lane, error) {
	if err := d.domain.Begin(); err != nil {
		return nil, err
	}
	defer d.domain.Active.Leave()

	// The gate favours any priority above 0, even on a device that has none.
	info := &d.domain.Info
	class.priority = min(max(class.priority, info.MinPriority), max(info.MaxPriority, 1))
	if l := d.lanes.takeSpare(class); l != nil {
		return l, nil
	}
	return d.newLane(class)
}

func (l *lane) destroy() (err error) {
	if l.adoption != nil {
		err = l.adoption.end()
	}
	if l.dev.domain.Failure() != nil {
		// Work may still be running, and may be using the cache.
		return errors.Join(err, l.stream.Destroy(), l.cache.Destroy(), l.events.destroy())
	}
	return errors.Join(err, l.cache.Destroy(), l.stream.Destroy(), l.events.destroy())
}
