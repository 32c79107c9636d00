package ops

import "github.com/gpuasync/gpuasync/internal/compound"

// CopyAcross is Copy from any other device, of any provider. Submit it to dst's. It reads src
// after the ops submitted on it before, and before those submitted once Submit has returned.
//
// Between CUDA devices it is one copy on the device, and the host does not wait for it. It
// counts as work of src's device too, for Close and WaitIdle. If one GPU is lost while the other
// is waiting for it because of the copy, the other is lost too.
//
// Otherwise the data goes by way of the Go heap, all at once: Submit waits for earlier writes to
// src and downloads it before any part of the op is enqueued. To copy in bounded memory, join
// [DownloadInto] and [UploadFrom] with an [io.Pipe].
func CopyAcross[T any](dst Writable[T], src Readable[T]) Op[Void] {
	return Op[Void](compound.CopyAcross(bufferOf(dst), bufferOf(src)))
}
