package cu

import "unsafe"

// Copy copies between device or pinned addresses.
func (a *API) Copy(s Stream, dst, src uintptr, n int) error {
	return a.fast(cuMemcpyAsync, dst, src, uintptr(n), uintptr(s))
}

// UploadPageable is the driver's blocking copy from ordinary memory. The last of
// the data may still be on its way, on the legacy stream, when it returns.
func (a *API) UploadPageable(dst uintptr, src []byte) error {
	return a.call(cuMemcpyHtoD, dst, uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)))
}

// DownloadPageable is the driver's blocking copy to ordinary memory.
func (a *API) DownloadPageable(dst []byte, src uintptr) error {
	return a.call(cuMemcpyDtoH, uintptr(unsafe.Pointer(unsafe.SliceData(dst))), src, uintptr(len(dst)))
}

// Memset writes count copies of value, which is 1, 2 or 4 bytes. dst is aligned to it.
func (a *API) Memset(s Stream, dst uintptr, value []byte, count int) error {
	fn := [...]symbol{1: cuMemsetD8Async, 2: cuMemsetD16Async, 4: cuMemsetD32Async}[len(value)]
	return a.fast(fn, dst, littleEndian(value), uintptr(count), uintptr(s))
}

// MemsetRows is Memset on each of rows places, pitch bytes apart.
func (a *API) MemsetRows(s Stream, dst uintptr, value []byte, count, pitch, rows int) error {
	fn := [...]symbol{1: cuMemsetD2D8Async, 2: cuMemsetD2D16Async, 4: cuMemsetD2D32Async}[len(value)]
	return a.fast(fn, dst, uintptr(pitch), littleEndian(value), uintptr(count), uintptr(rows), uintptr(s))
}

func littleEndian(value []byte) (word uintptr) {
	for i, b := range value {
		word |= uintptr(b) << (8 * i)
	}
	return word
}
