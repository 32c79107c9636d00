package staging

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Lease is scattered pinned memory addressed as one range from 0. Offsets past
// the end of a ring wrap around. A Lease can be reused after Release.
type Lease struct {
	blocks []block
	spans  []driver.Span
}

// At returns the longest contiguous span of at most n bytes that starts at off.
func (l *Lease) At(off, n int) driver.Span {
	span := l.spans[off/SlabBytes%len(l.spans)]
	off %= SlabBytes
	return span.Sub(off, min(n, span.Len-off))
}

// Write copies src to the range that starts at off.
func (l *Lease) Write(off int, src []byte) { l.move(off, src, true) }

// Read fills dst from the range that starts at off.
func (l *Lease) Read(dst []byte, off int) { l.move(off, dst, false) }

const (
	shareBytes = 512 << 10
	// One core cannot copy as fast as the bus; this many fill the memory system.
	maxCopiers = 8
)

func (l *Lease) move(off int, host []byte, in bool) {
	if len(host) < 2*shareBytes {
		l.moveSerially(off, host, in)
		return
	}
	var claimed atomic.Int64
	copier := func() {
		for {
			from := int(claimed.Add(shareBytes)) - shareBytes
			if from >= len(host) {
				return
			}
			l.moveSerially(off+from, host[from:min(from+shareBytes, len(host))], in)
		}
	}
	var others sync.WaitGroup
	for range min(len(host)/shareBytes, maxCopiers, runtime.GOMAXPROCS(0)) - 1 {
		others.Go(copier)
	}
	copier()
	others.Wait()
}

func (l *Lease) moveSerially(off int, host []byte, in bool) {
	for len(host) > 0 {
		pinned := l.At(off, len(host)).Bytes()
		if in {
			copy(pinned, host)
		} else {
			copy(host, pinned)
		}
		off, host = off+len(pinned), host[len(pinned):]
	}
}
