package conformance

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func allocWaitChecks() []check {
	return []check{
		{name: "AllocWaitOutlastsWorkInFlight", run: allocWaitOutlastsWorkInFlight},
		{name: "AllocWaitServesInOrder", run: allocWaitServesInOrder, once: true},
		{name: "AllocWaitRefusesWhatCanNeverFit", run: allocWaitRefusesWhatCanNeverFit, once: true},
		{name: "AllocWaitMissesNoRelease", run: allocWaitMissesNoRelease, once: true},
		{name: "AllocWaitBreaksADeadlock", run: allocWaitBreaksADeadlock, once: true},
		{name: "FreeMemoryCountsSpareAndTheLimit", run: freeMemoryCountsSpareAndTheLimit, once: true},
	}
}

// lineUp starts an AllocWait that must wait, and returns once it has its place.
func (e *env) lineUp(ctx context.Context, n int) *future.Future[*ops.Buffer[byte]] {
	e.Helper()
	dev, before := e.dev, e.dev.Stats().AllocsWaiting
	f := future.Go(e.Context(), func(context.Context) (*ops.Buffer[byte], error) { return ops.AllocWait[byte](ctx, dev, n) })
	e.pollUntil("the allocation is in line", func() bool { return dev.Stats().AllocsWaiting > before || !unresolved(f) })
	if !unresolved(f) {
		e.Fatalf("an allocation of %d bytes did not wait: %v", n, testdev.ErrOf(f.Result()))
	}
	return f
}

func allocWaitOutlastsWorkInFlight(e *env) {
	const limit = 1 << 16
	e.reopen(devctx.WithMemoryLimit(limit))
	x, p := zeros[byte](e, limit), e.newPlug(e.dev)
	busy := ops.Seq(p, x.Fill(7)).Submit(e.Context(), e.dev)
	x.Free()
	e.fails(testdev.ErrOf(ops.Alloc[byte](e.dev, limit)), devctx.ErrOutOfMemory)
	waiter := e.lineUp(e.Context(), limit)
	p.pull()
	wantContents(e, testdev.Must(waiter.Await(e.patiently()))(e), make([]byte, limit))
	e.allSucceed(busy)
}

func allocWaitServesInOrder(e *env) {
	e.reopen(devctx.WithMemoryLimit(100))
	ctx, most, rest := e.patiently(), zeros[byte](e, 60), zeros[byte](e, 30)
	impatient, cancel := context.WithCancel(ctx)
	defer cancel()
	// The second would fit at once, but for its turn.
	first, second, third, fourth := e.lineUp(ctx, 50), e.lineUp(ctx, 10), e.lineUp(impatient, 100), e.lineUp(ctx, 40)
	most.Free()
	defer testdev.Must(first.Await(ctx))(e).Free()
	defer testdev.Must(second.Await(ctx))(e).Free()
	rest.Free()
	if waiting := e.idleStats().AllocsWaiting; waiting != 2 {
		e.Errorf("%d allocations wait, want 2", waiting)
	}
	cancel()
	e.fails(testdev.ErrOf(third.Await(ctx)), context.Canceled, "waiting for memory")
	defer testdev.Must(fourth.Await(ctx))(e).Free()

	head, behind := e.lineUp(ctx, 1), e.lineUp(ctx, 1)
	e.succeeds(e.dev.Close())
	testdev.WantEach(e, devctx.ErrClosed, testdev.ErrOf(head.Await(ctx)), testdev.ErrOf(behind.Await(ctx)),
		testdev.ErrOf(ops.AllocWait[byte](ctx, e.dev, 1)))
}

func allocWaitRefusesWhatCanNeverFit(e *env) {
	ctx := e.patiently()
	zeros[byte](e, 1)
	if total := e.dev.Info().MemoryBytes; total > 0 {
		e.fails(testdev.ErrOf(ops.AllocWait[byte](ctx, e.dev, int(total)+1)), devctx.ErrOutOfMemory, "never fit")
	}
	e.fails(testdev.ErrOf(ops.AllocWait[uint64](ctx, e.dev, math.MaxInt)), devctx.ErrOutOfMemory)
	e.fails(testdev.ErrOf(ops.AllocWait[byte](ctx, e.dev, -1)), devctx.ErrInvalid)
	e.fails(testdev.ErrOf(ops.AllocWait[byte](ctx, nil, 1)), devctx.ErrInvalid)
	e.wantBuffers(1)

	e.reopen(devctx.WithMemoryLimit(100))
	all := zeros[byte](e, 100)
	ahead := e.lineUp(ctx, 1)
	e.fails(testdev.ErrOf(ops.AllocWait[byte](ctx, e.dev, 101)), devctx.ErrOutOfMemory, "never fit", "limit is 100")
	all.Free()
	testdev.Must(ahead.Await(ctx))(e).Free()
}

func allocWaitMissesNoRelease(e *env) {
	const limit, workers, rounds = 4096, 8, 50
	e.reopen(devctx.WithMemoryLimit(limit))
	ctx := e.patiently()
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for round := range rounds {
				x, err := ops.AllocWait[byte](ctx, e.dev, 1+(worker*977+round*1613)%limit)
				if err != nil {
					e.Error(err)
					return
				}
				x.Fill(1).Submit(ctx, e.dev)
				x.Free()
			}
		})
	}
	all.Wait()
	e.wantBuffers(0)
}

// The first inputs fill the limit before any request asks for its output.
func allocWaitBreaksADeadlock(e *env) {
	const size, fit, requests = 1 << 16, 8, 32
	e.reopen(devctx.WithMemoryLimit(fit * size))
	ctx, full := e.patiently(), make(chan struct{})
	var inputs, answered atomic.Int32
	var all sync.WaitGroup
	for range requests {
		all.Go(func() {
			in, err := ops.AllocWait[byte](ctx, e.dev, size)
			if err != nil {
				e.Errorf("a request that held nothing failed: %v", err)
				return
			}
			defer in.Free()
			if inputs.Add(1) == fit {
				close(full)
			}
			<-full
			out, err := ops.AllocWait[byte](ctx, e.dev, size)
			if err != nil {
				e.fails(err, devctx.ErrOutOfMemory, "nothing can come free", "hold buffers")
				return
			}
			defer out.Free()
			if _, err := ops.Copy(out, in).Run(ctx, e.dev); err == nil {
				answered.Add(1)
			}
		})
	}
	all.Wait()
	// At worst, each time that inputs fill the limit one request gives way.
	if n := answered.Load(); n < requests-requests/fit || n == requests {
		e.Errorf("%d of %d requests were answered", n, requests)
	}
	e.wantBuffers(0)
}

func freeMemoryCountsSpareAndTheLimit(e *env) {
	const size = 256 * mebibyte
	before, err := e.dev.FreeMemory()
	if errors.Is(err, errors.ErrUnsupported) && e.dev.Supports(devctx.WGSL) {
		e.fails(err, errors.ErrUnsupported, "free memory")
		return
	}
	if before < size || before > e.dev.Info().MemoryBytes {
		e.Fatalf("%d of %d bytes are free: %v", before, e.dev.Info().MemoryBytes, err)
	}
	// Other processes may be using the GPU, so each difference gets several tries.
	wantChange := func(what string, want int64, try func() (from, to int64)) {
		e.Helper()
		var from, to int64
		for range 10 {
			if from, to = try(); max(to-from-want, from-to+want) < size/8 {
				return
			}
		}
		e.Errorf("%s took free memory from %d to %d", what, from, to)
	}
	free := func() int64 { return testdev.Must(e.dev.FreeMemory())(e) }
	wantChange("allocating", -size, func() (int64, int64) {
		from, x := free(), zeros[byte](e, size)
		defer x.Free()
		return from, free()
	})
	wantChange("trimming the spare", 0, func() (int64, int64) {
		zeros[byte](e, size/4).Free()
		from := free()
		e.succeeds(e.dev.Trim())
		return from, free()
	})

	e.reopen(devctx.WithMemoryLimit(1000))
	zeros[byte](e, 300)
	if got := free(); got != 700 {
		e.Errorf("%d bytes are free, want 700", got)
	}
	e.succeeds(e.dev.Close())
	e.fails(testdev.ErrOf(e.dev.FreeMemory()), devctx.ErrClosed)
}
