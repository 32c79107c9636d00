package cpu_test

import (
	"fmt"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// Each stream waits for the one before. The time for each should not grow with their number.
func BenchmarkStreamsWritingInTurn(b *testing.B) {
	for _, n := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			dev, control := gputest.Open(b)
			x := testdev.Must(ops.Alloc[uint32](dev, 1))(b)
			defer x.Free()
			streams := make([]*devctx.Stream, n)
			for i := range streams {
				streams[i] = testdev.Must(dev.NewStream(0))(b)
			}
			for b.Loop() {
				release := control.Hold()
				for _, s := range streams {
					x.Fill(1).Submit(b.Context(), s)
				}
				release()
				testdev.Must(x.Download().Run(b.Context(), dev))(b)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/stream")
		})
	}
}
