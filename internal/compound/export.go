package compound

import (
	"context"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/engine"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
)

// Export waits for the work already submitted on a buffer, and leases it.
func Export(ctx context.Context, b *resource.Buffer) (*resource.Lease, error) {
	return b.Lease(func() error {
		_, err := engine.Run(ctx, deviceOf(b), plan.New[plan.Void](plan.Custom{
			Name: "export", Uses: []resource.Use{b.Use(true)}, Needs: driver.ForeignMemory, NeedsFor: "device pointers", Enqueue: plan.Nothing,
		}))
		return err
	})
}
