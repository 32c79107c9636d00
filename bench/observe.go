package bench

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/engine"
)

// observe measures the requests of request_256 on three devices: the case's own, one with an
// observer, and one with an observer that times almost no op.
func (r *rig) observe() (err error) {
	var timed, timedFor atomic.Int64
	observer := devctx.WithObserver(func(e devctx.Event) {
		if e.OnDevice > 0 {
			timed.Add(1)
			timedFor.Add(int64(e.OnDevice))
		}
	})
	rarely := devctx.Option(engine.NewOption(func(c *engine.Config) error {
		c.SampleInterval = time.Hour
		return nil
	}))
	rigs := []*rig{r}
	for _, options := range [][]devctx.Option{{observer}, {observer, rarely}} {
		dev, failure := devctx.Open(r.dev.String(), options...)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, dev.Close()) }()
		other, failure := newRig(r.session, dev)
		if failure != nil {
			return failure
		}
		rigs = append(rigs, other)
	}

	var sides []side
	for _, each := range rigs {
		clients, err := each.newClients(256, shortRequest)
		if err != nil {
			return err
		}
		sides = append(sides, requesting(clients, r.window(requestWindow), (*client).request))
	}
	all, err := r.alternate(r.rounds, sides...)
	if err != nil {
		return err
	}
	r.report.addPair("observe_256", perSecond, all[1], all[0])
	r.report.addPair("observe_sampling", perSecond, all[1], all[2])
	r.report.addValue("observe_sample_us", microseconds(time.Duration(timedFor.Load()/max(timed.Load(), 1))))
	return nil
}
