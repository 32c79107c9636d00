package engine

import (
	"fmt"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/admit"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Share is a tenant's part of a device's time.
type Share struct {
	ownTarget
	tenant admit.Share // the gate's mu
	closed atomic.Bool
}

// maxWeight keeps the lightest op of the heaviest share from counting as nothing.
const maxWeight = 10_000

// NewShare makes a share. The device's own ops have a weight of 1.
func (d *Device) NewShare(weight int) (*Share, error) {
	if err := d.Err(); err != nil {
		return nil, err
	}
	if weight < 1 || weight > maxWeight {
		return nil, fmt.Errorf("%w: a weight of %d; want 1 to %d", driver.ErrInvalid, weight, maxWeight)
	}
	s := &Share{tenant: admit.Share{Weight: int64(weight)}}
	s.self = Target{Device: d, Share: s}
	d.gate.shares.Add(1)
	return s, nil
}

// Close refuses further ops. Those that were submitted go on.
func (s *Share) Close() {
	if s != nil && s.self.Device != nil && !s.closed.Swap(true) {
		s.self.Device.gate.shares.Add(-1)
	}
}
