package devctx_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// threeWindows is just too large for one piece, and for the ring of smallStaging.
const threeWindows = 2<<20 + 3

// noHeap is far less than any copy here.
const noHeap = 1 << 20

var smallStaging = devctx.WithStagingBytes(8 << 20)

func heapTakenBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// A cpuPair is a large buffer on each of two cpu devices of one lane, in a bubble.
type cpuPair struct {
	from, to               *devctx.Device
	fromControl, toControl *gputest.Control
	src, dst               *ops.Buffer[uint32]
	copy                   ops.Op[ops.Void]
	data, old              []uint32
}

func withCPUPair(t *testing.T, test func(*testing.T, *cpuPair)) {
	synctest.Test(t, func(t *testing.T) {
		p := &cpuPair{data: counting(threeWindows), old: make([]uint32, threeWindows)}
		p.from, p.fromControl = gputest.Open(t, devctx.WithLanes(1))
		p.to, p.toControl = gputest.Open(t, devctx.WithLanes(1))
		p.src, p.dst = holding(t, p.from, p.data...), holding(t, p.to, p.old...)
		p.copy = ops.CopyAcross(p.dst, p.src)
		test(t, p)
	})
}

// submitPaused returns once the read has paused for a destination that is held.
func (p *cpuPair) submitPaused(ctx context.Context) (submitted <-chan *future.Future[ops.Void], release func()) {
	release = p.toControl.Hold()
	returned := make(chan *future.Future[ops.Void], 1)
	go func() { returned <- p.copy.Submit(ctx, p.to) }()
	synctest.Wait()
	return returned, release
}

func TestALargeCopyToTheCPUTakesNoHeap(t *testing.T) {
	t.Run("from the cpu", func(t *testing.T) {
		withCPUPair(t, func(t *testing.T, p *cpuPair) {
			op := ops.Seq(p.dst.Fill(1), p.copy)
			if heap := heapTakenBy(func() { ok(t, testdev.ErrOf(op.Run(t.Context(), p.to))) }); heap > noHeap {
				t.Errorf("the copy allocated %d bytes", heap)
			}
			if up, down := p.to.Stats().BytesUploaded, p.from.Stats().BytesDownloaded; up != 2*4*threeWindows || down != 4*threeWindows {
				t.Errorf("%d bytes went up and %d down", up, down)
			}
			wantHeld(t, p.dst, p.data...)
		})
	})
	for name, options := range map[string][]devctx.Option{"from a GPU": nil, "through a ring": {smallStaging}} {
		t.Run(name, func(t *testing.T) {
			standin.Install(t)
			data, to := counting(largeWords), testdev.Open(t, "cpu")
			src, dst := holding(t, testdev.Open(t, "cuda", options...), data...), holding(t, to, make([]uint32, largeWords)...)
			// On a real clock, a busy machine can outlast the pause.
			eventually(t, "a copy takes no heap", func() bool {
				ok(t, testdev.ErrOf(dst.Fill(1).Run(t.Context(), to)))
				return heapTakenBy(func() { ok(t, testdev.ErrOf(ops.CopyAcross(dst, src).Run(t.Context(), to))) }) <= noHeap
			})
			wantHeld(t, dst, data...)
		})
	}
}

func TestALargeCopyToABusyCPUKeepsItsOrder(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *devctx.Device{
		"from the cpu":   func(t *testing.T) *devctx.Device { return testdev.Open(t, "cpu") },
		"from a GPU":     func(t *testing.T) *devctx.Device { return testdev.Open(t, "cuda") },
		"through a ring": func(t *testing.T) *devctx.Device { return testdev.Open(t, "cuda", smallStaging) },
	} {
		t.Run(name, func(t *testing.T) {
			standin.Install(t)
			ctx, data, old, from, to := t.Context(), counting(threeWindows), make([]uint32, threeWindows), open(t), testdev.Open(t, "cpu")
			src, dst, before := holding(t, from, data...), holding(t, to, old...), holding(t, to, data...)
			block, release := blocked(t)
			copied := ops.Seq(block, ops.Copy(before, dst), ops.CopyAcross(dst, src)).Submit(ctx, to)
			ok(t, testdev.ErrOf(src.Fill(2).Run(ctx, from)), from.Close())
			release()
			ok(t, testdev.ErrOf(copied.Await(ctx)))
			wantHeld(t, before, old...)
			wantHeld(t, dst, data...)
		})
	}
}

func TestAPausedRead(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *cpuPair){
		"goes on in the op's turn": func(t *testing.T, p *cpuPair) {
			submitted, release := p.submitPaused(t.Context())
			if len(submitted) > 0 {
				t.Error("Submit returned before the source was read")
			}
			release()
			ok(t, testdev.ErrOf((<-submitted).Await(t.Context())))
		},
		"lets its submitter leave": func(t *testing.T, p *cpuPair) {
			ctx, cancel := context.WithCancel(t.Context())
			submitted, release := p.submitPaused(ctx)
			cancel()
			wantError(t, testdev.ErrOf((<-submitted).Await(t.Context())), context.Canceled)
			p.src.Fill(2).Submit(t.Context(), p.from)
			release()
		},
		"lets its device close": func(t *testing.T, p *cpuPair) {
			submitted, release := p.submitPaused(t.Context())
			p.src.Free()
			ok(t, p.from.Close())
			release()
			ok(t, testdev.ErrOf((<-submitted).Await(t.Context())))
		},
		"is not for TrySubmit": func(t *testing.T, p *cpuPair) {
			release := p.toControl.Hold()
			copied := p.copy.TrySubmit(t.Context(), p.to)
			release()
			ok(t, testdev.ErrOf(copied.Await(t.Context())))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCPUPair(t, func(t *testing.T, p *cpuPair) {
				start := time.Now()
				if test(t, p); time.Since(start) != 0 {
					t.Errorf("it waited for %v", time.Since(start))
				}
				wantHeld(t, p.dst, p.data...)
			})
		})
	}
}

func TestARefusedCopyLetsGoOfItsSourceAtOnce(t *testing.T) {
	withCPUPair(t, func(t *testing.T, p *cpuPair) {
		host := testdev.Must(ops.AllocHost[uint32](p.to, 1))(t)
		defer host.Free()
		accessed := make(chan struct{})
		access := future.Go(t.Context(), func(ctx context.Context) (ops.Void, error) {
			return ops.Void{}, host.Access(ctx, func([]uint32) error { <-accessed; return nil })
		})
		defer func() { close(accessed); <-access.Done() }()
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantError(t, testdev.ErrOf(ops.Seq(p.copy, ops.Copy(host, holding(t, p.to, 1))).Run(ctx, p.to)), context.DeadlineExceeded, ops.ErrNotStarted)
		refused := time.Now()
		if ok(t, p.from.WaitIdle(t.Context())); time.Since(refused) != 0 {
			t.Errorf("the source was held for %v more", time.Since(refused))
		}
		wantHeld(t, p.dst, p.old...)
	})
}

func TestLosingTheSourceOfAPausedReadSparesTheDestination(t *testing.T) {
	withCPUPair(t, func(t *testing.T, p *cpuPair) {
		p.copy = ops.Seq(p.copy, p.dst.Fill(9))
		submitted, release := p.submitPaused(t.Context())
		p.fromControl.Lose(nil)
		copied := <-submitted
		release()
		_, err := copied.Await(t.Context())
		if wantError(t, err, devctx.ErrDeviceLost); errors.Is(err, ops.ErrNotStarted) {
			t.Errorf("%v, of an op that had started", err)
		}
		wantHeld(t, p.dst, p.old...)
	})
}

func TestLosingTheDestinationOfAPausedReadEndsIt(t *testing.T) {
	withCPUPair(t, func(t *testing.T, p *cpuPair) {
		submitted, _ := p.submitPaused(t.Context())
		lost := time.Now()
		heap := heapTakenBy(func() {
			p.toControl.Lose(nil)
			wantError(t, testdev.ErrOf((<-submitted).Await(t.Context())), devctx.ErrDeviceLost)
			ok(t, p.from.WaitIdle(t.Context()))
		})
		if time.Since(lost) != 0 || heap > noHeap {
			t.Errorf("the read went on for %v, and allocated %d bytes", time.Since(lost), heap)
		}
	})
}

func TestALargeCopyIsRefusedInsideWhatItWouldWaitFor(t *testing.T) {
	withCPUPair(t, func(t *testing.T, p *cpuPair) {
		ctx, host := t.Context(), testdev.Must(ops.AllocHost[uint32](p.from, threeWindows))(t)
		defer host.Free()
		inSession := ops.Raw("copies", func(*ops.Session) (ops.Void, error) { return p.copy.Run(ctx, p.to) })
		wantError(t, testdev.ErrOf(inSession.Run(ctx, p.from)), devctx.ErrInvalid)
		wantError(t, host.Access(ctx, func([]uint32) error { return testdev.ErrOf(ops.CopyAcross(p.dst, host).Run(ctx, p.to)) }), devctx.ErrInvalid)
	})
}

func TestALargeCopyDoesNotWaitForOpsQueuedBehindItsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, data := t.Context(), counting(threeWindows)
		from, _ := gputest.Open(t, devctx.WithLanes(1), devctx.WithQueueDepth(8), smallStaging)
		to, _ := gputest.Open(t)
		src, dst := holding(t, from, data...), holding(t, to, make([]uint32, threeWindows)...)
		stalled, small, stream := holding(t, from, data...), holding(t, from, 0), openStreams(t, from, 1)[0]
		inTurn := func(op ops.Op[ops.Void], on devctx.Target) *future.Future[ops.Void] {
			defer synctest.Wait()
			return future.Go(ctx, func(ctx context.Context) (ops.Void, error) { return op.Run(ctx, on) })
		}
		stall, endStall := blocked(t)
		block, release := blocked(t)
		others := []*future.Future[ops.Void]{
			inTurn(ops.Seq(stall, stalled.Upload(data)), stream),
			inTurn(ops.Seq(block, ops.Seq(slices.Repeat([]ops.Step{small.Fill(1)}, 8)...)), from),
		}
		copied := inTurn(ops.CopyAcross(dst, src), to)
		others = append(others, inTurn(stalled.Fill(1), from))

		release()
		synctest.Wait()
		_, err := copied.Result()
		endStall()
		ok(t, testdev.ErrOf(future.All(others...).Await(ctx)), err)
		wantHeld(t, dst, data...)
	})
}

func TestALargeCopyToTheCPUThatCannotBeReadChangesNothing(t *testing.T) {
	drv, old, to := standin.Install(t), make([]uint32, threeWindows), testdev.Open(t, "cpu")
	src, dst := holding(t, testdev.Open(t, "cuda"), counting(threeWindows)...), holding(t, to, old...)
	drv.Fail("cuMemcpyAsync", cudaffi.ErrInvalidValue, 0, 1)
	wantError(t, testdev.ErrOf(ops.Seq(dst.Fill(1), ops.CopyAcross(dst, src)).Run(t.Context(), to)), cudaffi.ErrInvalidValue, ops.ErrNotStarted)
	wantHeld(t, dst, old...)
}

func TestLargeCopiesThatWaitForEachOtherEnd(t *testing.T) {
	withCPUPair(t, func(t *testing.T, p *cpuPair) {
		second, back := holding(t, p.to, p.old...), holding(t, p.from, p.old...)
		ok(t, testdev.ErrOf(ops.Seq(p.copy, ops.CopyAcross(second, p.src)).Run(t.Context(), p.to)))
		wantHeld(t, second, p.data...)

		var group sync.WaitGroup
		for _, pair := range [][2]*ops.Buffer[uint32]{{second, p.src}, {back, p.dst}} {
			group.Go(func() {
				for range 3 {
					if _, err := ops.CopyAcross(pair[0], pair[1]).Run(t.Context(), pair[0].Device()); err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
		wantHeld(t, back, p.data...)
	})
}
