package future_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

type bytesBuffer = *ops.Buffer[byte]

// checkDrops drops op's result in every way. gputest fails the test if a buffer is left.
func checkDrops[T any](t *testing.T, newOp func(x bytesBuffer) ops.Op[T], buffers func(T) []bytesBuffer) {
	synctest.Test(t, func(t *testing.T) {
		dev, control := gputest.Open(t)
		ctx, x := t.Context(), testdev.Must(ops.Alloc[byte](dev, 4))(t)
		defer x.Free()
		ended := func() *future.Future[T] {
			defer synctest.Wait()
			return newOp(x).Submit(ctx, dev)
		}
		useAndFree := func(f *future.Future[T]) {
			value := testdev.Must(f.Await(ctx))(t)
			synctest.Wait()
			for _, b := range buffers(value) {
				testdev.Must(b.Download().Run(ctx, dev))(t)
				b.Free()
			}
		}
		pending, _ := future.New[T]()
		failed, fail := future.New[T]()
		fail(*new(T), errors.New("failed"))

		loser := ended()
		useAndFree(future.Any(ended(), loser))
		testdev.WantError(t, testdev.ErrOf(loser.Result()), future.ErrInvalid, "released")
		future.All(ended(), pending).Cancel()
		future.All(future.Any(ended()), future.Then(x.Fill(1).Submit(ctx, dev), func(ops.Void) *future.Future[T] { return newOp(x).Submit(ctx, dev) }), failed)

		received := ended()
		testdev.Must(received.Result())(t)
		<-future.All(received, failed).Done()
		useAndFree(received)

		release := control.Hold()
		<-future.All(newOp(x).Submit(ctx, dev), failed).Done()
		release()
		synctest.Wait()
	})
}

func TestOpsReleaseTheResultsThatAreDropped(t *testing.T) {
	one := func(b bytesBuffer) []bytesBuffer { return []bytesBuffer{b} }
	output := ops.Raw("output", func(s *ops.Session) (bytesBuffer, error) { return ops.Output[byte](s, 4) })
	checkDrops(t, bytesBuffer.Clone, one)
	checkDrops(t, func(bytesBuffer) ops.Op[bytesBuffer] { return output }, one)
	type nested = ops.Timing[ops.Pair[bytesBuffer, bytesBuffer]]
	checkDrops(t, func(x bytesBuffer) ops.Op[nested] { return ops.Timed(ops.Zip(x.Clone(), output)) },
		func(v nested) []bytesBuffer { return []bytesBuffer{v.Value.First, v.Value.Second} })
}

func TestAnOpReleasesOnlyWhatItMadeAndOnDropTakesThatOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, _ := gputest.Open(t)
		ctx, x := t.Context(), testdev.Must(ops.Alloc[byte](dev, 4))(t)
		pooled := make(chan bytesBuffer, 1)
		returnsX := ops.Raw("returns x", func(*ops.Session) (bytesBuffer, error) { return x, nil }).Submit(ctx, dev)
		marked := future.OnDrop(x.Clone().Submit(ctx, dev), func(b bytesBuffer) { pooled <- b })
		synctest.Wait()
		pending, _ := future.New[bytesBuffer]()
		future.All(returnsX, marked, pending).Cancel()
		for _, b := range []bytesBuffer{x, <-pooled} {
			testdev.Must(b.Download().Run(ctx, dev))(t)
			b.Free()
		}
	})
}

// A flow stands in for an op that is still copying: it takes until its step returns to stop.
func TestAwaitingADerivedFutureWaitsForWorkThatSharesItsContext(t *testing.T) {
	type outputs = *future.Future[flow.Outputs]
	same := func(o flow.Outputs) (flow.Outputs, error) { return o, nil }
	for name, derive := range map[string]func(ctx context.Context, slow outputs) outputs{
		"itself": func(_ context.Context, slow outputs) outputs { return slow },
		"a deep chain": func(_ context.Context, slow outputs) outputs {
			for range 1000 {
				slow = future.Any(future.Map(slow, same))
			}
			return future.OnDrop(slow, flow.Outputs.Free)
		},
		"Then": func(ctx context.Context, slow outputs) outputs {
			return future.Then(future.Go(ctx, func(context.Context) (int, error) { return 0, nil }), func(int) outputs { return slow })
		},
		"All, after another input has failed": func(ctx context.Context, slow outputs) outputs {
			quick := future.Go(ctx, func(ctx context.Context) (flow.Outputs, error) { <-ctx.Done(); return nil, ctx.Err() })
			return future.Map(future.All(quick, slow), func([]flow.Outputs) (flow.Outputs, error) { return flow.Outputs{}, nil })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var b flow.Builder
			letGo := make(chan struct{})
			b.Step("slow").Do(func(ctx context.Context, _ *flow.Call) error { <-letGo; return ctx.Err() })
			ctx, cancel := context.WithCancel(t.Context())
			f := derive(ctx, testdev.Must(b.Build())(t).Start(ctx, flow.OnHost()))
			synctest.Wait()

			other, cancelOther := context.WithCancel(t.Context())
			cancelOther()
			testdev.WantError(t, testdev.ErrOf(f.Await(other)), context.Canceled) // and at once

			cancel()
			synctest.Wait()
			awaited := make(chan error, 1)
			go func() { awaited <- testdev.ErrOf(f.Await(ctx)) }()
			synctest.Wait()
			if len(awaited) > 0 {
				t.Errorf("%s: Await returned while the work went on", name)
			}
			close(letGo)
			testdev.WantError(t, <-awaited, context.Canceled)
		})
	}
}
