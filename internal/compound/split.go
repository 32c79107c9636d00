package compound

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Split splits b and, if it is fresh, has it zeroed now where that can be done at once. Otherwise
// the zeroing goes on the lane of the first op on a part, where ops on other parts must wait for it.
func Split(b *resource.Buffer, lengths []int) ([]*resource.Buffer, error) {
	parts, err := b.Split(lengths)
	if err != nil || !b.Resource().Unzeroed.Load() {
		return parts, err
	}
	if ctx, t := context.Background(), deviceOf(b); t.Check(ctx) == nil && t.Device.HasIdleLane() {
		engine.Submit(ctx, t, plan.Zeroing(b.Use(true)), driver.NonBlocking)
	}
	return parts, nil
}
