package ops

import "github.com/gpuasync/gpuasync/internal/compound"

// CopyAcross is Copy from any other device, of any provider. Submit it to dst's. It reads src
// after the ops submitted on it before, and before those submitted once Submit has returned.
//
// Between CUDA devices it is one copy on the device, and the host does not wait for it. It
// counts as work of src's device too, for Close and WaitIdle. If one GPU is lost while the other
// is waiting for it because of the copy, the other is lost too.
//
// Otherwise the data goes by way of the host: Submit waits for earlier writes to src and reads
// it, as it is before any part of the op is enqueued. Over 8 MiB, it goes in pieces to a temporary
// buffer on dst's GPU. To the cpu device it goes straight into dst, or waits on the Go heap if
// earlier work keeps dst busy.
func CopyAcross[T any](dst Writable[T], src Readable[T]) Op[Void] {
	return Op[Void](compound.CopyAcross(bufferOf(dst), bufferOf(src)))
}
