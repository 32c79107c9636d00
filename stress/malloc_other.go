//go:build !linux || !(amd64 || arm64)

package stress

func cHeapBytes() (bytes int64, ok bool) { return 0, false }
