package engine

import (
	"github.com/gpuasync/gpuasync/internal/driver"
)

// An Exec puts steps on a queue: a lane's stream, or a capture.
type Exec struct {
	dev   *Device
	queue driver.Queue
	cache *cache

	// lane and rec are nil in a capture.
	lane *Lane
	rec  *record

	capturing *graphBody
	inGraph   bool

	window int      // of the staging ring
	timers []*timer // started and not yet stopped
}

// headStart is how many launches of a long run an idle lane gets first, so that
// the device runs them while the host prepares the rest.
const headStart = 32

func (x *Exec) runPlan() error {
	p := x.rec.plan
	outputs, transfers := 0, 0
	for i := 0; i < len(p.steps); {
		s := p.steps[i]
		var err error
		switch {
		case s.launch != nil:
			end := i + 1
			for end < len(p.steps) && p.launches[end] != nil {
				end++
			}
			if i == 0 && end >= 2*headStart && x.lane.load.Load() == 1 {
				end = headStart
			}
			done, fused, err := x.lane.launchAll(p.launches[i:end])
			x.rec.fused = x.rec.fused || fused > 0
			if err != nil {
				return p.inStep(p.steps[i+done], err)
			}
			i = end
			continue
		case s.transfer != nil:
			err = x.runTransfer(transfers)
			transfers++
		case s.start != nil:
			err = s.enqueue(x, x.rec.state.outputs[outputs])
		default:
			err = s.enqueue(x, nil)
		}
		if err != nil {
			return p.inStep(s, x.dev.checked(err))
		}
		if s.start != nil {
			outputs++
		}
		i++
	}
	return nil
}
