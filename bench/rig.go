package bench

import (
	"context"
	"errors"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/ops"
)

// errWrongResult means that the device did not do the work that was measured.
var errWrongResult = errors.New("wrong result")

// oneThread is the grid of every launch but a request's.
var oneThread = ops.Grid1D(1, 1)

type voidOp = ops.Op[ops.Void]

// A rig is one case's device, with the kernels loaded. Closing the device frees
// whatever the case made on it.
type rig struct {
	*session
	dev                               *devctx.Device
	empty, delay, gate, tally, tally2 *ops.Kernel
	scale, slowScale, affine          *ops.Kernel
}

func newRig(s *session, dev *devctx.Device) (*rig, error) {
	module, err := ops.Load(s.ctx, dev, ops.Source{Name: "bench", PTX: kernels.PTX, Go: kernels.Go})
	if err != nil {
		return nil, err
	}
	find := func(name string) *ops.Kernel {
		k, missing := module.Kernel(name)
		err = errors.Join(err, missing)
		return k
	}
	r := &rig{
		session: s, dev: dev,
		empty: find("empty"), delay: find("delay"), gate: find("gate"), tally: find("tally"), tally2: find("tally2"),
		scale: find("scale"), slowScale: find("slow_scale"), affine: find("affine"),
	}
	return r, err
}

func (r *rig) run(op voidOp) error {
	_, err := op.Run(context.Background(), r.dev)
	return err
}

func (r *rig) running(op voidOp) step { return func() error { return r.run(op) } }

func (r *rig) delayFor(d time.Duration) voidOp { return r.delay.Launch(oneThread, uint64(d)) }
