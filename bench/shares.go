package bench

import (
	"errors"
	"math"

	"github.com/gpuasync/gpuasync/devctx"
)

// A tenant is clients on a share of their own, which run 1 ms kernels that fill the device.
type tenant struct{ weight, clients int }

// playTenants returns an outcome for each tenant.
func (r *rig) playTenants(tenants ...tenant) (_ []outcome, err error) {
	op, err := r.fillingMillisecond()
	if err != nil {
		return nil, err
	}
	var loops []closedLoop
	for _, t := range tenants {
		var share *devctx.Share
		if share, err = r.dev.NewShare(t.weight); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, share.Close()) }()
		loops = append(loops, launches(t.clients, loadTimeout, op, share))
	}
	return r.play(loops...)
}

// roomBesideTenant reports a small tenant beside one that asks for more than the device can do.
func (r *rig) roomBesideTenant(key string) error {
	outcomes, err := r.playTenants(tenant{weight: 1, clients: 4}, tenant{weight: 1, clients: 200})
	if err != nil {
		return err
	}
	r.addOutcome(key, outcomes[0])
	r.report.addValue(key+"_others_per_s", r.perSecond(outcomes[1]))
	return nil
}

// weightedShares gives how far two busy tenants' answers are from 3 to 1, as a fraction of that.
func (r *rig) weightedShares(key string) error {
	const weight, clients = 3, 32
	outcomes, err := r.playTenants(tenant{weight, clients}, tenant{1, clients})
	if err != nil {
		return err
	}
	heavy, light := outcomes[0], outcomes[1]
	ratio := float64(heavy.inWindow) / float64(max(1, light.inWindow))
	r.report.addValue(key, math.Abs(ratio/weight-1))
	r.report.addValue(key+"_ratio", ratio)
	r.report.addValue(key+"_per_s", r.perSecond(heavy)+r.perSecond(light))
	return nil
}
