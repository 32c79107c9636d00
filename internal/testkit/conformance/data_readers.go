package conformance

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"testing/iotest"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func readerChecks() []check {
	return []check{
		{name: "ReadersAndWritersOfAnySize", run: readersAndWritersOfAnySize},
		{name: "ReadersAndWritersTakeBoundedMemory", run: readersAndWritersTakeBoundedMemory, once: true},
		{name: "ReaderRunsAheadOfTheDevice", run: readerRunsAheadOfTheDevice, once: true},
		{name: "ReaderThatStopsSaysHowFar", run: readerThatStopsSaysHowFar, once: true},
		{name: "WriterThatStopsSaysHowFar", run: writerThatStopsSaysHowFar, once: true},
		{name: "ReadersAndWritersThatBlockAreWaitedFor", run: readersAndWritersThatBlockAreWaitedFor, once: true},
		{name: "ReaderIsUntouchedByARefusal", run: readerIsUntouchedByARefusal, once: true},
	}
}

const mebibyte = 1 << 20

// An ioFunc is a reader or a writer.
type ioFunc func([]byte) (int, error)

func (f ioFunc) Read(p []byte) (int, error)  { return f(p) }
func (f ioFunc) Write(p []byte) (int, error) { return f(p) }

func (e *env) wantCopied(n int64, err error) func(want int) {
	return func(want int) {
		e.Helper()
		if n != int64(want) || err != nil {
			e.Fatalf("copied %d bytes, want %d: %v", n, want, err)
		}
	}
}

func readersAndWritersOfAnySize(e *env) {
	ctx, data := e.Context(), noiseBytes(7*mebibyte, 1)
	for i, n := range []int{0, 1, 1000, mebibyte / 3, mebibyte/3 + 1, 2*mebibyte + 5} {
		x, want := zeros[pixel](e, n), data[i:i+3*n]
		source := bytes.NewReader(data[i:])
		e.wantCopied(ops.UploadFrom(ctx, e.dev, x, iotest.HalfReader(source)))(3 * n)
		if read := len(data[i:]) - source.Len(); read != 3*n {
			e.Errorf("%d bytes were read, want %d", read, 3*n)
		}
		if got := resultOf(e, x.Download()); n > 0 && got[n-1] != pixel(want[3*n-3:]) {
			e.Errorf("the last of %d elements is %v", n, got[n-1])
		}
		var sink bytes.Buffer
		e.wantCopied(ops.DownloadInto(ctx, e.newStream(), &sink, x))(3 * n)
		e.wantBytes("what was written", sink.Bytes(), want)
		x.Free()
	}
	x := zeros[byte](e, 5000)
	e.wantCopied(ops.UploadFrom(ctx, e.dev, x, iotest.DataErrReader(bytes.NewReader(data[:5000]))))(5000)
	wantContents(e, x, data[:5000])
	e.wantBuffers(1)
}

func readersAndWritersTakeBoundedMemory(e *env) {
	const size, bound = 64 * mebibyte, 16 * mebibyte
	x := zeros[byte](e, size)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	e.wantCopied(ops.UploadFrom(e.Context(), e.dev, x, ioFunc(func(p []byte) (int, error) { return len(p), nil })))(size)
	e.wantCopied(ops.DownloadInto(e.Context(), e.dev, io.Discard, x))(size)
	runtime.ReadMemStats(&after)
	s := e.idleStats()
	// The cpu device's staging is on the heap too.
	if heap := int64(after.TotalAlloc - before.TotalAlloc); heap > bound+s.PinnedBytes || s.PinnedBytes > bound {
		e.Errorf("%d bytes were allocated and %d pinned", heap, s.PinnedBytes)
	}
	if s.BytesUploaded != size || s.BytesDownloaded != size {
		e.Errorf("%d bytes up and %d down", s.BytesUploaded, s.BytesDownloaded)
	}
}

func readerRunsAheadOfTheDevice(e *env) {
	data, lane, p := noiseBytes(12*mebibyte, 1), e.newStream(), e.newPlug(e.dev)
	x, source := zeros[byte](e, len(data)), bytes.NewReader(data)
	e.perform(x.Upload(make([]byte, len(data)))) // pins the staging memory
	plugged := p.Submit(e.Context(), lane)
	e.wantCopied(ops.UploadFrom(e.patiently(), lane, x, ioFunc(func(into []byte) (int, error) {
		if len(data)-source.Len() >= 3*mebibyte {
			p.pull()
		}
		return source.Read(into)
	})))(len(data))
	e.allSucceed(plugged)
	e.wantBytes("the upload", resultOf(e, x.Download()), data)
}

func readerThatStopsSaysHowFar(e *env) {
	const n, given, whole = mebibyte, 2*mebibyte + 6, 2*mebibyte + 4
	mine, data := errors.New("mine"), noiseBytes(given, 1)
	for sentinel, rest := range map[error]io.Reader{io.ErrUnexpectedEOF: bytes.NewReader(nil), mine: iotest.ErrReader(mine)} {
		x := zeros[[4]byte](e, n)
		e.perform(x.Fill([4]byte{9, 9, 9, 9}))
		got, err := ops.UploadFrom(e.Context(), e.dev, x, io.MultiReader(bytes.NewReader(data), rest))
		e.fails(err, sentinel, "after 2097156 of 4194304 bytes", "at byte 2097158")
		if got != whole || errors.Is(err, io.EOF) {
			e.Errorf("got %d, %v", got, err)
		}
		var contents bytes.Buffer
		e.wantCopied(ops.DownloadInto(e.Context(), e.dev, &contents, x))(4 * n)
		e.wantBytes("the buffer", contents.Bytes(), slices.Concat(data[:whole], repeated[byte](9, 4*n-whole)))
		x.Free()
	}

	x := zeros[byte](e, 10)
	upload := func(r io.Reader) error { return testdev.ErrOf(ops.UploadFrom(e.Context(), e.dev, x, r)) }
	e.fails(upload(bytes.NewReader(nil)), io.ErrUnexpectedEOF, "after 0 of 10 bytes")
	e.fails(upload(ioFunc(func([]byte) (int, error) { return 11, nil })), devctx.ErrInvalid, "returned 11")
	e.fails(upload(ioFunc(func([]byte) (int, error) { panic("boom") })), future.ErrPanic, "boom")
	x.Free()
	e.wantBuffers(0)
}

func writerThatStopsSaysHowFar(e *env) {
	const room = 2*mebibyte + 7
	x, mine := zeros[byte](e, 8*mebibyte), errors.New("mine")
	for sentinel, whenFull := range map[error]error{mine: mine, io.ErrShortWrite: nil} {
		left := room
		n, err := ops.DownloadInto(e.Context(), e.dev, ioFunc(func(p []byte) (int, error) {
			taken := min(len(p), left)
			if left -= taken; taken < len(p) {
				return taken, whenFull
			}
			return taken, nil
		}), x)
		if e.fails(err, sentinel, "after 2097159 of 8388608 bytes"); n != room {
			e.Errorf("%d bytes were written, want %d", n, room)
		}
	}
	e.fails(testdev.ErrOf(ops.DownloadInto(e.Context(), e.dev, ioFunc(func([]byte) (int, error) { panic("boom") }), x)), future.ErrPanic)
	x.Free()
	e.wantBuffers(0)
}

func readersAndWritersThatBlockAreWaitedFor(e *env) {
	copies := []func(context.Context, *ops.Buffer[byte], ioFunc) (int64, error){
		func(ctx context.Context, x *ops.Buffer[byte], f ioFunc) (int64, error) {
			return ops.UploadFrom(ctx, x.Device(), x, f)
		},
		func(ctx context.Context, x *ops.Buffer[byte], f ioFunc) (int64, error) {
			return ops.DownloadInto(ctx, x.Device(), f, x)
		},
	}
	for _, copyWith := range copies {
		for _, want := range []error{context.Canceled, devctx.ErrClosed} {
			e.reopen()
			x := zeros[byte](e, 8*mebibyte)
			ctx, cancel := context.WithCancel(e.Context())
			calls, inside := 0, false
			_, err := copyWith(ctx, x, func(p []byte) (int, error) {
				if calls++; calls < 3 {
					return len(p), nil
				}
				inside = true
				if errors.Is(want, context.Canceled) {
					cancel()
				} else if err := e.dev.Close(); err != nil {
					return 0, err
				}
				for range 100 {
					runtime.Gosched() // a call that did not wait would return now
				}
				clear(p) // still its own, though the device has closed
				inside = false
				return len(p), nil
			})
			if inside || calls != 3 {
				e.Errorf("it returned after %d calls, with one under way: %t", calls, inside)
			}
			if e.fails(err, want); errors.Is(err, ops.ErrNotStarted) {
				e.Errorf("%v claims to have had no effect", err)
			}
			if x.Free(); e.dev.Err() == nil {
				e.wantBuffers(0)
			}
			e.succeeds(e.dev.Close())
			cancel()
		}
	}
}

func readerIsUntouchedByARefusal(e *env) {
	ctx, x, freed, closed := e.Context(), zeros[byte](e, 10), zeros[byte](e, 10), e.newStream()
	freed.Free()
	e.succeeds(closed.Close())
	ended, cancel := context.WithCancel(ctx)
	cancel()
	untouched := ioFunc(func([]byte) (int, error) { e.Error("it was called"); return 0, io.EOF })
	for _, c := range []struct {
		ctx  context.Context
		on   devctx.Target
		x    *ops.Buffer[byte]
		want error
	}{
		{ctx, e.dev, freed, ops.ErrFreed}, {ctx, e.open(), x, ops.ErrForeign}, {ctx, closed, x, devctx.ErrClosed},
		{ended, e.dev, x, context.Canceled},
		{nil, e.dev, x, devctx.ErrInvalid}, {ctx, nil, x, devctx.ErrInvalid}, {ctx, e.dev, nil, devctx.ErrInvalid},
	} {
		e.fails(testdev.ErrOf(ops.UploadFrom(c.ctx, c.on, c.x, untouched)), c.want)
		e.fails(testdev.ErrOf(ops.DownloadInto(c.ctx, c.on, untouched, c.x)), c.want)
	}
	e.fails(testdev.ErrOf(ops.UploadFrom(ctx, e.dev, x, nil)), devctx.ErrInvalid, "nil reader")
	e.fails(testdev.ErrOf(ops.DownloadInto(ctx, e.dev, (*bytes.Buffer)(nil), x)), devctx.ErrInvalid, "nil writer")
	e.wantBuffers(1)
}
