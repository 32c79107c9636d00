package batch_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestAWorkerWithoutItsDeviceRetires(t *testing.T) {
	for _, inline := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			closed, _ := gputest.Open(t)
			lost, lostControl := gputest.Open(t)
			last, _ := gputest.Open(t)
			devices := []*devctx.Device{closed, lost, last}
			b := start(t, config{MaxSize: 1, Workers: 3, Inline: inline}, func(ctx context.Context, b *ints) error {
				if _, err := ops.Seq().Run(ctx, devices[b.Worker()]); err != nil {
					return err
				}
				return doubleAll(ctx, b)
			})
			run := func() error { return testdev.ErrOf(b.Run(t.Context(), 1)) }
			succeeds := func(err error) { testdev.Must(0, err)(t) }

			succeeds(closed.Close())
			lostControl.Lose(errMine)
			wantStarted(t, run(), devctx.ErrClosed)
			wantStarted(t, run(), devctx.ErrDeviceLost)
			for range 10 {
				succeeds(run())
			}
			wantStats(t, b, batch.Stats{Batches: 12, Items: 12, Failed: 2, Retired: 2})

			succeeds(last.Close())
			testdev.WantEach(t, devctx.ErrClosed, run(), run())
			wantStats(t, b, batch.Stats{Batches: 14, Items: 14, Failed: 4, Retired: 2})
		})
	}
}
