package devctx_test

import (
	"context"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// A batch is one CUDA lane, and a word for launches to work on.
type batch struct {
	*testing.T
	ctx    context.Context
	drv    *standin.Driver
	dev    *devctx.Device
	affine *ops.Kernel
	word   *ops.Buffer[uint32]
}

func newBatch(t *testing.T) *batch {
	ctx, cancel := context.WithTimeout(t.Context(), testdev.Patience)
	t.Cleanup(cancel)
	b := &batch{T: t, ctx: ctx, drv: standin.Install(t), dev: testdev.Open(t, "cuda", devctx.WithPolicy(devctx.Single))}
	b.affine, b.word = kernel(t, b.dev, "affine"), testdev.Must(ops.Alloc[uint32](b.dev, 1))(t)
	t.Cleanup(b.word.Free)
	ok(t, testdev.ErrOf(b.word.Fill(0).Run(ctx, b.dev)))
	return b
}

func (b *batch) want(word uint32, fused uint64) {
	b.Helper()
	got := testdev.Must(b.word.Download().Run(b.ctx, b.dev))(b)
	if stats := b.dev.Stats(); got[0] != word || stats.Fused != fused {
		b.Errorf("the word is %d and %d ops were fused; want %d and %d", got[0], stats.Fused, word, fused)
	}
}

// longRun is a Seq of n launches, and what it makes of a word of 0.
// Its factor is odd, as an even one would shift all but the last 32 launches out of the word.
func (b *batch) longRun(n int) (op ops.Op[ops.Void], want uint32) {
	steps := make([]ops.Step, n)
	for i := range steps {
		steps[i] = b.affine.Launch(ops.Grid1D(1, 1), b.word, uint32(3), uint32(i), int32(1))
		want = want*3 + uint32(i)
	}
	return ops.Seq(steps...), want
}

func TestIdleLaneGetsALongRunInPieces(t *testing.T) {
	for launches, graphs := range map[int]int32{16: 1, 17: 1, 32: 2, 40: 3, 64: 3, 192: 5} {
		b := newBatch(t)
		op, want := b.longRun(launches)
		before := b.drv.Calls("cuGraphLaunch")
		ok(t, testdev.ErrOf(op.Run(b.ctx, b.dev)))
		if got := b.drv.Calls("cuGraphLaunch") - before; got != graphs {
			t.Errorf("%d launches went as %d graphs, want %d", launches, got, graphs)
		}
		b.want(want, 1)
	}
}

func TestBusyLaneGetsALongRunWhole(t *testing.T) {
	b := newBatch(t)
	b.drv.Fail("cuStreamWriteValue64_v2", 0, 0, 1) // drops a signal, so that its op stays in flight
	held := ops.Seq().Submit(b.ctx, b.dev)
	op, want := b.longRun(64)
	ok(t, testdev.ErrOf(op.Run(b.ctx, b.dev)))
	ok(t, testdev.ErrOf(held.Await(b.ctx)))
	if got := b.drv.Calls("cuGraphLaunch"); got != 1 {
		t.Errorf("the launches went as %d graphs", got)
	}
	b.want(want, 1)
}

func TestFailureInALaterPieceKeepsWhatCameBefore(t *testing.T) {
	b := newBatch(t)
	op, _ := b.longRun(64)
	_, want := b.longRun(16 + 5)
	b.drv.Fail("cuGraphLaunch", cudaffi.ErrInvalidValue, 1, standin.Always)
	b.drv.Fail("cuLaunchKernel", cudaffi.ErrInvalidValue, 5, 1)
	wantError(t, testdev.ErrOf(op.Run(b.ctx, b.dev)), devctx.ErrDriver, "affine")
	b.want(want, 1)
}
