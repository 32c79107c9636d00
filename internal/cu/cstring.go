package cu

import "unsafe"

// CString returns a NUL-terminated copy of s, in Go memory.
func CString(s string) *byte { return &append([]byte(s), 0)[0] }

// GoString copies a NUL-terminated string.
func GoString(p *byte) string {
	if p == nil {
		return ""
	}
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}
