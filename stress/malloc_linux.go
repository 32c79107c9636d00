//go:build amd64 || arm64

package stress

import (
	"sync"

	"github.com/ebitengine/purego"
)

// mallinfo is glibc's struct mallinfo2.
type mallinfo struct {
	_      [4]uint64
	mapped uint64 // hblkhd: in blocks that have a mapping of their own
	_      [2]uint64
	used   uint64 // uordblks: in all other blocks
	_      [2]uint64
}

var findMallinfo = sync.OnceValue(func() (read func() mallinfo) {
	if addr, err := purego.Dlsym(purego.RTLD_DEFAULT, "mallinfo2"); err == nil {
		purego.RegisterFunc(&read, addr)
	}
	return read
})

// cHeapBytes is what C code, the driver above all, has allocated and not freed.
// Resident memory cannot show a leak there, because it also counts the freed
// pages that malloc keeps for each thread. It needs glibc 2.33.
func cHeapBytes() (bytes int64, ok bool) {
	read := findMallinfo()
	if read == nil {
		return 0, false
	}
	info := read()
	return int64(info.mapped + info.used), true
}
