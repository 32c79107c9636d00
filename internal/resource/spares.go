package resource

import (
	"iter"
	"math/bits"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/shelf"
)

// Device buffers come in size classes. When the last use of one has ended, it is kept,
// with its memory and its place in the registry, for the next Alloc of its class.
const (
	// Classes are multiples of 256 bytes, and from 4 KiB on waste at most a sixteenth.
	smallestShift = 8
	classBits     = 4
	// Beside the work on a larger buffer, a call to the provider costs nothing.
	largestShift = 26
	classes      = (largestShift - smallestShift - classBits + 1) << classBits

	// spareSlack is what the blocks may total beyond twice the most that was ever in use.
	spareSlack = 64 << 20
)

// classOf gives the class of a positive size, and its blocks' size. ok is false past the largest.
func classOf(size int) (class, blockSize int, ok bool) {
	if size > 1<<largestShift {
		return 0, size, false
	}
	shift := max(bits.Len(uint(size-1))-1-classBits, smallestShift)
	steps := (size - 1) >> shift
	return (shift-smallestShift)<<classBits + steps, (steps + 1) << shift, true
}

// spares is the device memory that waits to be reused: buffers by class, and what the provider's pool has.
type spares struct {
	byClass [classes]atomic.Pointer[spareClass]
	// pooled is about the bytes that the provider has had back and not handed out again. It may
	// hold more than that while untrimmed.
	pooled    level
	untrimmed atomic.Bool

	// blockBytes is in all blocks that have a class, spare or not.
	blockBytes atomic.Int64
	peakBytes  int64 // Store.allocMu; the most that was seen in use
}

type spareClass struct {
	blockSize int
	count     level
	_         [24]byte
	buffers   shelf.Shelf[*Resource]
}

func (s *spares) of(class, blockSize int) *spareClass {
	at := &s.byClass[class]
	if at.Load() == nil {
		at.CompareAndSwap(nil, &spareClass{blockSize: blockSize})
	}
	return at.Load()
}

// all yields the classes that have been used, from the largest.
func (s *spares) all() iter.Seq[*spareClass] {
	return func(yield func(*spareClass) bool) {
		for i := classes - 1; i >= 0; i-- {
			if class := s.byClass[i].Load(); class != nil && !yield(class) {
				return
			}
		}
	}
}

func (s *spares) any() bool {
	for class := range s.all() {
		if class.count.now.Load() > 0 {
			return true
		}
	}
	return s.untrimmed.Load()
}

func (c *spareClass) take() (*Resource, bool) {
	res, ok := c.buffers.Take()
	if ok {
		c.count.lower(1)
	}
	return res, ok
}

func (s *Store) putSpare(res *Resource) {
	res.spare.count.raise(1)
	res.spare.buffers.Put(res)
	s.sweeper.alarm.set()
}

// freeSpares gives all spare buffers' memory to the provider. The caller holds sweeper.mu.
func (s *Store) freeSpares() {
	for class := range s.spares.all() {
		s.freeSparesOf(class, class.count.now.Load())
	}
}

func (s *Store) freeSparesOf(class *spareClass, most int64) (bytes int64) {
	for range most {
		res, ok := class.take()
		if !ok {
			break
		}
		bytes += int64(class.blockSize)
		s.live.forget(res)
		s.logRelease(res, res.dispose())
	}
	s.spares.blockBytes.Add(-bytes)
	return bytes
}

// freeBlock gives memory to the provider, whose pool may keep it. The device is current.
func (s *Store) freeBlock(mem *driver.Memory) error {
	err := s.Domain.Driver.Free(mem)
	s.blocks.Add(-1)
	s.spares.pooled.raise(int64(mem.Size))
	s.spares.untrimmed.Store(true)
	s.sweeper.alarm.set()
	return err
}

// trimPool has the provider give its spare to the system. The caller holds sweeper.mu.
func (s *Store) trimPool() error {
	s.spares.untrimmed.Store(false)
	s.spares.pooled.lower(s.spares.pooled.now.Load())
	return s.Domain.Call(s.Domain.Driver.Trim)
}

// makeRoomFor keeps sizes that change quickly from multiplying the memory held. The caller holds allocMu.
func (s *Store) makeRoomFor(blockSize int) {
	sp := &s.spares
	sp.peakBytes = max(sp.peakBytes, s.held.deviceBytes.Load())
	excess := sp.blockBytes.Load() + int64(blockSize) - (2*sp.peakBytes + spareSlack)
	if excess <= 0 {
		return
	}
	s.sweeper.mu.Lock()
	defer s.sweeper.mu.Unlock()
	// The largest go first, which takes the fewest calls.
	for class := range sp.all() {
		excess -= s.freeSparesOf(class, (excess-1)/int64(class.blockSize)+1)
		if excess <= 0 {
			return
		}
	}
}
