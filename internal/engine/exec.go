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

// headStarts are how many launches at a time an idle lane gets at first, so that the
// device runs each piece while the host prepares the next. The rest goes whole.
var headStarts = []int{16, 16, 32}

func (x *Exec) runPlan() error {
	p := x.rec.plan
	outputs, transfers, pieces := 0, 0, headStarts
	for i := 0; i < len(p.steps); {
		s := p.steps[i]
		var err error
		switch {
		case s.launch != nil:
			end := i + 1
			for end < len(p.steps) && p.launches[end] != nil {
				end++
			}
			if len(pieces) > 0 && end > i+pieces[0] && x.lane.load.Load() == 1 {
				end, pieces = i+pieces[0], pieces[1:]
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
