package ops

import (
	"context"
	"io"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/compound"
	"github.com/gpuasync/gpuasync/internal/engine"
)

// UploadFrom fills dst with bytes from r, in the host's byte order, and reads no further. It
// reads one chunk while earlier ones are copied, in a few MiB of memory, and returns once the
// last has arrived. Each chunk is an op of its own, so others' ops on dst may come between them.
//
// n is how many bytes are known to be in dst. If r fails or ends early, those are all the whole
// elements that it gave, and the rest of dst is as it was. An early end wraps [io.ErrUnexpectedEOF].
//
// As in [io.Copy], Read is called on the caller's goroutine. If ctx ends or the device stops,
// UploadFrom returns once the Read under way has. To bound that wait, give r a deadline or close it.
func UploadFrom[T any](ctx context.Context, on devctx.Target, dst Writable[T], r io.Reader) (n int64, err error) {
	n, err = compound.UploadFrom[T](ctx, engine.TargetOf(on), bufferOf(dst), r)
	return n, wrap("upload from reader", err)
}

// DownloadInto writes the bytes of src to w, and returns how many w is known to have taken. It
// is chunked and cancelled like [UploadFrom], and no Write outlives the call.
func DownloadInto[T any](ctx context.Context, on devctx.Target, w io.Writer, src Readable[T]) (n int64, err error) {
	n, err = compound.DownloadInto[T](ctx, engine.TargetOf(on), w, bufferOf(src))
	return n, wrap("download into writer", err)
}
