package conformance

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// smallStaging is the least staging memory that a device takes.
const smallStaging = 8 << 20

func stagingChecks() []check {
	return []check{
		{name: "StagedCopiesOfAnySize", run: stagedCopiesOfAnySize, once: true},
		{name: "OversizeOpMixesUploadsAndDownloads", run: oversizeOpMixesUploadsAndDownloads},
		{name: "CancelledOversizeOpLetsGoOfItsSlices", run: cancelledOversizeOpLetsGoOfItsSlices},
		{name: "AnUploadNeverGetsWhatASliceHeldBeforeADownload", run: anUploadNeverGetsWhatASliceHeldBeforeADownload, once: true},
		{name: "UploadHasReadItsSliceOnReturn", run: uploadHasReadItsSliceOnReturn, once: true},
	}
}

func noiseBytes(n int, seed byte) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

// wantBytes is quick even under the race detector.
func (e *env) wantBytes(what string, got, want []byte) {
	e.Helper()
	if !bytes.Equal(got, want) {
		wantElements(e, what, got, want)
	}
}

func anUploadNeverGetsWhatASliceHeldBeforeADownload(e *env) {
	e.reopen(devctx.WithStagingBytes(smallStaging))
	for _, size := range []int{4 << 10, 3 << 20, 20 << 20} {
		onDevice := noiseBytes(size, 1)
		x, y, slice := bufferWith(e, onDevice), zeros[byte](e, size), noiseBytes(size, 2)
		e.fails(testdev.ErrOf(ops.Seq(x.DownloadTo(slice), y.Range(0, 1).Upload(slice[size-1:])).Run(e.Context(), e.dev)), devctx.ErrInvalid)

		download := x.DownloadTo(slice).Submit(e.Context(), e.dev)
		e.perform(y.Upload(slice).After(download))
		e.wantBytes("the buffer, with After", resultOf(e, y.Download()), onDevice)

		x.Fill(7).Submit(e.Context(), e.dev)
		x.DownloadTo(slice).Submit(e.Context(), e.dev)
		e.perform(y.Upload(slice))
		e.wantBytes("the buffer", resultOf(e, y.Download()), bytes.Repeat([]byte{7}, size))
	}
}

func stagedCopiesOfAnySize(e *env) {
	const mib = 1 << 20
	data := noiseBytes(21*mib, 1)
	for _, staging := range []int{smallStaging, 32 * mib} {
		e.reopen(devctx.WithStagingBytes(staging))
		whole := zeros[byte](e, len(data))
		for i, n := range []int{1, 3, 255, 257, 4097, mib, mib + 1, 4*mib - 1, 4*mib + 1, 8 * mib, 8*mib + 1, 20*mib + 13} {
			part, want := testdev.Must(whole.Slice(i, i+n))(e), data[2*i:2*i+n]
			e.perform(part.Upload(want))
			e.wantBytes("a download", resultOf(e, part.Download()), want)
			part.Free()
		}
		if pinned := e.idleStats().PinnedBytes; pinned > int64(staging) {
			e.Errorf("%d bytes are pinned, and the bound is %d", pinned, staging)
		}
		e.wantBuffers(1)
	}
}

func oversizeOpMixesUploadsAndDownloads(e *env) {
	const n = 5<<20 + 7
	e.reopen(devctx.WithStagingBytes(smallStaging))
	data := noiseBytes(n+1, 1)
	first, second, gotFirst := data[:n], data[1:], make([]byte, n)
	x, tiny := zeros[byte](e, n), zeros[byte](e, 3)
	op := ops.Then(
		ops.Seq(x.Upload(first), tiny.Upload(second[:3]), x.DownloadTo(gotFirst), x.Upload(second)),
		ops.Zip(x.Download(), tiny.Download()))
	got := testdev.Must(op.Submit(e.Context(), e.dev).Await(e.Context()))(e)
	e.wantBytes("the first download", gotFirst, first)
	e.wantBytes("the second download", got.First, second)
	e.wantBytes("the tiny download", got.Second, second[:3])
	e.wantBuffers(2)
}

func cancelledOversizeOpLetsGoOfItsSlices(e *env) {
	// An op counts as in flight a moment before it has its place, and a cancel then drops it.
	e.pollUntil("a cancel finds the op on its lane", func() bool { return cancelOversizeOp(e) })
}

func cancelOversizeOp(e *env) (ran bool) {
	const n = 13<<20 + 5
	e.reopen(devctx.WithStagingBytes(smallStaging), devctx.WithLanes(1))
	data, plug, heldLane := noiseBytes(n, 1), e.newPlug(e.dev), e.newStream()
	x, src, dst := zeros[byte](e, n), slices.Clone(data), make([]byte, n)
	hold, oversize := ops.Seq(plug, x.Fill(0)), ops.Seq(x.Upload(src), x.DownloadTo(dst))
	e.perform(x.Upload(src), x.Fill(0)) // pins the staging memory

	held := hold.Submit(e.Context(), heldLane)
	ctx, cancel := context.WithCancel(e.Context())
	defer cancel()
	submitted := make(chan *future.Future[ops.Void], 1)
	go func() { submitted <- oversize.Submit(ctx, e.dev) }()
	e.pollUntil("the oversize op is in flight", func() bool { return e.dev.Stats().InFlight == 2 })
	cancel()
	err := testdev.ErrOf((<-submitted).Await(e.Context()))
	e.fails(err, context.Canceled)
	if !unresolved(held) {
		e.Error("Submit waited for the device")
	}
	clear(src)
	plug.pull()

	if ran = !errors.Is(err, ops.ErrNotStarted); !ran {
		clear(data)
	}
	e.wantBytes("the upload", resultOf(e, x.Download()), data)
	e.wantBuffers(1)
	e.wantBytes("the cancelled download's destination", dst, make([]byte, n))
	return ran
}

func uploadHasReadItsSliceOnReturn(e *env) {
	e.reopen(devctx.WithStagingBytes(smallStaging))
	tools := e.toolbox()
	for _, n := range []int{100, 3 << 20, 13 << 20} {
		data := noiseBytes(n, 1)
		x, src := zeros[byte](e, n), slices.Clone(data)
		upload := ops.Seq(tools.lag(10*time.Millisecond), x.Upload(src))
		upload.Submit(e.Context(), e.dev)
		clear(src)
		e.wantBytes("the upload", resultOf(e, x.Download()), data)
		e.wantBytes("the same op's next upload", resultOf(e, ops.Then(upload, x.Download())), src)
	}
}
