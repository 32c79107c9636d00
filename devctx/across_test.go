package devctx_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func holding(t *testing.T, dev *devctx.Device, values ...uint32) *ops.Buffer[uint32] {
	t.Helper()
	b := testdev.Must(ops.Alloc[uint32](dev, len(values)))(t)
	t.Cleanup(b.Free)
	ok(t, testdev.ErrOf(b.Upload(values).Run(t.Context(), dev)))
	return b
}

func wantHeld(t *testing.T, b *ops.Buffer[uint32], want ...uint32) {
	t.Helper()
	if got := testdev.Must(b.Download().Run(t.Context(), b.Device()))(t); !slices.Equal(got, want) {
		t.Errorf("the buffer begins %v, and is not the one that begins %v", got[:min(len(got), 4)], want[:min(len(want), 4)])
	}
}

// A gpuPair is a buffer and a stream on each of the stand-in's GPUs.
type gpuPair struct {
	*standin.Driver
	*standin.Interop
	from, to     *devctx.Device
	onFrom, onTo *devctx.Stream
	src, dst     *ops.Buffer[uint32]
	copy         ops.Op[ops.Void]
}

func newGPUPair(t *testing.T) *gpuPair {
	p := &gpuPair{Driver: standin.Install(t), Interop: standin.LoadInterop(t), from: testdev.Open(t, "cuda:0"), to: testdev.Open(t, "cuda:1")}
	p.onFrom, p.onTo = testdev.Must(p.from.NewStream(0))(t), testdev.Must(p.to.NewStream(0))(t)
	p.src, p.dst = holding(t, p.from, 1, 2), holding(t, p.to, 3, 4)
	p.copy = ops.CopyAcross(p.dst, p.src)
	return p
}

// endAll ends the ops whose signals were lost.
func (p *gpuPair) endAll(t *testing.T, streams ...*devctx.Stream) {
	for _, s := range streams {
		ok(t, testdev.ErrOf(s.Ended(t.Context()).Await(t.Context())))
	}
}

func TestACopyBetweenGPUsIsOrderedByEvents(t *testing.T) {
	for name, marked := range map[string]bool{"marked": true, "unmarked": false} {
		t.Run(name, func(t *testing.T) {
			p := newGPUPair(t)
			submit := func(op ops.Op[ops.Void], on *devctx.Stream, earlierRecords int32) {
				if !marked {
					p.Fail("cuEventRecord", cudaffi.ErrOutOfMemory, earlierRecords, 1)
				}
				stayPending(t, p.Driver, op, on)
			}
			downloaded := p.from.Stats().BytesDownloaded
			submit(p.src.Fill(7), p.onFrom, 0)
			submit(p.copy, p.onTo, 1)
			overwriter := testdev.Must(p.from.NewStream(0))(t)
			ok(t, testdev.ErrOf(p.src.Fill(8).Run(t.Context(), overwriter)))
			if p.Awaited(p.onTo.Handle()) != p.onFrom.Handle() || p.Awaited(overwriter.Handle()) != p.onTo.Handle() {
				t.Error("the copy does not wait for the write before it, or the write after it for the copy")
			}
			if p.Calls("cuMemcpyPeerAsync") != 1 || p.from.Stats().BytesDownloaded != downloaded {
				t.Error("the copy went by way of the host")
			}
			p.endAll(t, p.onFrom, p.onTo)
			wantHeld(t, p.dst, 7, 7)
			if ok(t, p.from.Close(), p.to.Close()); p.Live() != 0 {
				t.Errorf("%d objects are left", p.Live())
			}
		})
	}
}

func TestEveryKindOfMemoryIsCopiedBetweenGPUs(t *testing.T) {
	p, ctx := newGPUPair(t), t.Context()
	hostFrom, hostTo := testdev.Must(ops.AllocHost[uint32](p.from, 2))(t), testdev.Must(ops.AllocHost[uint32](p.to, 2))(t)
	fresh := testdev.Must(ops.Alloc[uint32](p.from, 2))(t)
	ok(t, hostFrom.Access(ctx, func(v []uint32) error { v[0], v[1] = 5, 6; return nil }))
	for _, tc := range []struct {
		src  ops.Readable[uint32]
		want []uint32
	}{{p.src, []uint32{1, 2}}, {fresh, []uint32{0, 0}}, {hostFrom, []uint32{5, 6}}} {
		ok(t, testdev.ErrOf(ops.CopyAcross(p.dst, tc.src).Run(ctx, p.to)))
		wantHeld(t, p.dst, tc.want...)
		ok(t, testdev.ErrOf(ops.Seq(p.dst.Fill(9), ops.CopyAcross(hostTo, tc.src), ops.Copy(p.dst, hostTo)).Run(ctx, p.to)))
		wantHeld(t, p.dst, tc.want...)
	}
}

func TestACopyAcrossLetsNoOtherStepUseItsSource(t *testing.T) {
	p := newGPUPair(t)
	for _, use := range []ops.Step{p.src.Fill(9), p.src.Download()} {
		wantError(t, testdev.ErrOf(ops.Seq(p.copy, use).Run(t.Context(), p.to)), ops.ErrForeign, ops.ErrNotStarted)
	}
	wantError(t, testdev.ErrOf(p.copy.Run(t.Context(), p.from)), ops.ErrForeign)
	wantHeld(t, p.src, 1, 2)
	wantHeld(t, p.dst, 3, 4)
}

func TestTheSourceOfACopyOutlivesFreeAndClose(t *testing.T) {
	p := newGPUPair(t)
	copied := stayPending(t, p.Driver, p.copy, p.onTo)
	p.src.Free()
	closed := future.Go(t.Context(), func(context.Context) (ops.Void, error) { return ops.Void{}, p.from.Close() })
	<-p.from.Done()
	wantError(t, testdev.ErrOf(ops.CopyAcross(p.dst, p.src).Run(t.Context(), p.to)), ops.ErrNotStarted)
	if wantError(t, testdev.ErrOf(closed.Result()), future.ErrPending); p.from.Stats().Buffers != 1 {
		t.Error("the source has gone")
	}
	p.endAll(t, p.onTo)
	ok(t, testdev.ErrOf(copied.Await(t.Context())), testdev.ErrOf(closed.Await(t.Context())))
	wantHeld(t, p.dst, 1, 2)
}

func TestLosingAGPUDuringACopyHangsNothing(t *testing.T) {
	lose := func(t *testing.T, p *gpuPair, b *ops.Buffer[uint32]) {
		other := holding(t, b.Device(), 0)
		p.Fail("cuMemsetD32Async", cudaffi.ErrIllegalAddress, 0, 1)
		wantError(t, testdev.ErrOf(other.Fill(0x01020304).Run(t.Context(), b.Device())), devctx.ErrDeviceLost)
	}
	fails := func(t *testing.T, f *future.Future[ops.Void]) {
		t.Helper()
		wantError(t, testdev.ErrOf(f.Await(t.Context())), devctx.ErrDeviceLost)
	}
	for name, test := range map[string]func(*testing.T, *gpuPair){
		"the source, before": func(t *testing.T, p *gpuPair) {
			lose(t, p, p.src)
			wantError(t, testdev.ErrOf(p.copy.Run(t.Context(), p.to)), devctx.ErrDeviceLost, ops.ErrNotStarted)
			wantHeld(t, p.dst, 3, 4)
		},
		"the source, in the call": func(t *testing.T, p *gpuPair) {
			p.Fail("cuMemcpyPeerAsync", cudaffi.ErrIllegalAddress, 0, 1)
			fails(t, p.copy.Submit(t.Context(), p.to))
			wantError(t, p.from.Err(), devctx.ErrDeviceLost)
			wantHeld(t, p.dst, 3, 4)
		},
		"the source, while it is read": func(t *testing.T, p *gpuPair) {
			copied := stayPending(t, p.Driver, p.copy, p.onTo)
			lose(t, p, p.src)
			p.endAll(t, p.onTo)
			fails(t, copied)
		},
		"the source, while the copy waits for it": func(t *testing.T, p *gpuPair) {
			stayPending(t, p.Driver, p.src.Fill(7), p.onFrom)
			copied := stayPending(t, p.Driver, p.copy, p.onTo)
			lose(t, p, p.src)
			fails(t, copied)
		},
		"the destination, before a write": func(t *testing.T, p *gpuPair) {
			copied := stayPending(t, p.Driver, p.copy, p.onTo)
			lose(t, p, p.dst)
			fails(t, copied)
			ok(t, testdev.ErrOf(p.src.Fill(7).Run(t.Context(), p.onFrom)))
			if wantHeld(t, p.src, 7, 7); p.Awaited(p.onFrom.Handle()) != 0 {
				t.Error("a write waits for a lost device")
			}
		},
		"the destination, while a write waits for it": func(t *testing.T, p *gpuPair) {
			stayPending(t, p.Driver, p.copy, p.onTo)
			written := stayPending(t, p.Driver, p.src.Fill(7), p.onFrom)
			lose(t, p, p.dst)
			fails(t, written)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newGPUPair(t)
			test(t, p)
			ok(t, p.from.Close(), p.to.Close())
		})
	}
}

func TestClosingTheDestinationWakesACopyThatWaitsForAccess(t *testing.T) {
	p := newGPUPair(t)
	host := testdev.Must(ops.AllocHost[uint32](p.from, 2))(t)
	ok(t, host.Access(t.Context(), func([]uint32) error {
		copied := future.Go(t.Context(), func(ctx context.Context) (ops.Void, error) { return ops.CopyAcross(p.dst, host).Run(ctx, p.to) })
		eventually(t, "the copy has begun", func() bool {
			waited, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			return p.from.WaitIdle(waited) != nil
		})
		ok(t, p.to.Close())
		wantError(t, testdev.ErrOf(copied.Await(t.Context())), devctx.ErrClosed)
		return nil
	}))
}

func TestOppositeCopiesAtOnce(t *testing.T) {
	for _, names := range [][2]string{{"cuda:0", "cuda:1"}, {"cuda:0", "cuda:0"}, {"cuda:0", "cpu"}} {
		standin.Install(t)
		a, b := holding(t, testdev.Open(t, names[0], devctx.WithLanes(1)), 1), holding(t, testdev.Open(t, names[1], devctx.WithLanes(1)), 2)
		var group sync.WaitGroup
		for _, pair := range [][2]*ops.Buffer[uint32]{{a, b}, {b, a}, {a, b}, {b, a}} {
			group.Go(func() {
				for range 200 {
					if _, err := ops.CopyAcross(pair[0], pair[1]).Submit(t.Context(), pair[0].Device()).Await(t.Context()); err != nil {
						t.Error(err)
					}
				}
			})
		}
		group.Wait()
	}
}

func TestTryingACopyAcrossAfterTwoStreamsWroteItsSource(t *testing.T) {
	ctx, from, to := t.Context(), testdev.Open(t, "cpu"), testdev.Open(t, "cpu")
	src, dst, streams := holding(t, from, 0), holding(t, to, 0), openStreams(t, from, 2)
	// One stream's number, with the other's lane, would name a write that never ends.
	for range 2000 {
		nothing("lead").Submit(ctx, streams[0])
	}
	for range 500 {
		var group sync.WaitGroup
		for _, s := range streams {
			group.Go(func() { src.Fill(7).Submit(ctx, s) })
		}
		group.Wait()
		ok(t, from.WaitIdle(ctx), testdev.ErrOf(ops.CopyAcross(dst, src).TrySubmit(ctx, to).Await(ctx)))
	}
	wantHeld(t, dst, 7)

	block, release := blocked(t)
	ops.Seq(block, src.Fill(8)).Submit(ctx, streams[0])
	wantError(t, testdev.ErrOf(ops.CopyAcross(dst, src).TrySubmit(ctx, to).Result()), devctx.ErrBusy)
	release()
}

// largeWords is more than the least staging memory holds, and not a whole number of its windows.
const largeWords = 2<<20 + 3

func counting(n int) []uint32 {
	words := make([]uint32, n)
	for i := range words {
		words[i] = uint32(i)
	}
	return words
}

func TestACopyByWayOfTheHostKeepsItsOrderOnBothDevices(t *testing.T) {
	for _, name := range []string{"cpu", "cuda"} {
		standin.Install(t)
		ctx, data, old := t.Context(), counting(largeWords), make([]uint32, largeWords)
		from, to := testdev.Open(t, name, devctx.WithStagingBytes(8<<20)), testdev.Open(t, "cpu")
		src, dst, before := holding(t, from, data...), holding(t, to, old...), holding(t, to, data...)
		block, release := blocked(t)
		copied := ops.Seq(block, ops.Copy(before, dst), ops.CopyAcross(dst, src)).Submit(ctx, to)
		ok(t, testdev.ErrOf(src.Fill(2).Run(ctx, from)), from.Close())
		release()
		ok(t, testdev.ErrOf(copied.Await(ctx)))
		wantHeld(t, before, old...)
		wantHeld(t, dst, data...)
	}
}

func TestACopyWhoseSourceCannotBeReadChangesNothing(t *testing.T) {
	drv, to := standin.Install(t), testdev.Open(t, "cpu")
	src, dst := holding(t, testdev.Open(t, "cuda"), counting(largeWords)...), holding(t, to, make([]uint32, largeWords)...)
	drv.Fail("cuMemcpyAsync", cudaffi.ErrInvalidValue, 0, 1)
	wantError(t, testdev.ErrOf(ops.Seq(dst.Fill(1), ops.CopyAcross(dst, src)).Run(t.Context(), to)), cudaffi.ErrInvalidValue, ops.ErrNotStarted)
	wantHeld(t, dst, make([]uint32, largeWords)...)
}

func TestACopyByWayOfTheHostIsRefusedInsideWhatItWouldWaitFor(t *testing.T) {
	ctx, from, to := t.Context(), testdev.Open(t, "cpu"), testdev.Open(t, "cpu")
	src, dst, host := holding(t, from, 1), holding(t, to, 2), testdev.Must(ops.AllocHost[uint32](from, 1))(t)
	defer host.Free()
	inSession := ops.Raw("copies", func(*ops.Session) (ops.Void, error) { return ops.CopyAcross(dst, src).Run(ctx, to) })
	wantError(t, testdev.ErrOf(inSession.Run(ctx, from)), devctx.ErrInvalid)
	wantError(t, host.Access(ctx, func([]uint32) error { return testdev.ErrOf(ops.CopyAcross(dst, host).Run(ctx, to)) }), devctx.ErrInvalid)
}
