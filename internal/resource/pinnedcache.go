package resource

import (
	"math/bits"
	"sync"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A pinnedCache keeps the memory of freed host buffers, because pinning is slow and unpinning
// stalls every stream. Its blocks, in use or spare, total at most twice the recent peak of use.
type pinnedCache struct {
	mu    sync.Mutex
	spare map[int][]spareBlock // mu; by size, the oldest first
	// asked is the sizes of the buffers in use, in whole pages, and lent the sizes of their blocks.
	asked, lent, spareBytes int64 // mu
	// peak is the most that was asked in this period of the sweeper's, and lastPeak in the one before.
	peak, lastPeak int64  // mu
	period, puts   uint64 // mu
}

// A spareBlock knows in which period it was freed, and after how many others.
type spareBlock struct {
	mem           *driver.Memory
	period, order uint64
}

const (
	pageShift = 12
	// leastPinnedBound keeps a few small buffers from ever costing a stall.
	leastPinnedBound = 4 << 20
)

// sizeClass rounds up by at most a quarter, and to at least a page.
func sizeClass(size int) int { return roundUp(size, max(bits.Len(uint(size))-3, pageShift)) }

// roundUp gives a positive multiple of 1<<shift.
func roundUp(size, shift int) int { return (max(size-1, 0)>>shift + 1) << shift }

// bound is the most that the blocks may total once a buffer of size is in use too.
func (c *pinnedCache) bound(size int) int64 {
	return max(2*max(c.peak, c.lastPeak, c.asked+int64(size)), leastPinnedBound)
}

func (c *pinnedCache) hasRoomFor(size int) bool {
	return c.lent+c.spareBytes+int64(sizeClass(size)) <= c.bound(size)
}

// take returns the smallest spare block that holds size bytes, or nil if a new one is better.
func (c *pinnedCache) take(size int) *driver.Memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	best := 0
	for blockSize := range c.spare {
		if blockSize >= size && (best == 0 || blockSize < best) {
			best = blockSize
		}
	}
	// A block far too large is used only to avoid unpinning, and only while the waste leaves room for the peak.
	wasteful := best > 2*max(size, 1<<pageShift)
	waste := c.lent - c.asked + int64(best-size)
	if best == 0 || (wasteful && (c.hasRoomFor(size) || waste > c.bound(size)/2)) {
		return nil
	}
	blocks := c.spare[best]
	mem := blocks[len(blocks)-1].mem
	c.keep(best, blocks[:len(blocks)-1])
	c.noteLent(mem, size)
	return mem
}

// keep sets the blocks of a size, which are one fewer than before.
func (c *pinnedCache) keep(blockSize int, blocks []spareBlock) {
	c.spareBytes -= int64(blockSize)
	c.spare[blockSize] = blocks
	if len(blocks) == 0 {
		delete(c.spare, blockSize)
	}
}

// lend counts a block that was pinned for a buffer of size.
func (c *pinnedCache) lend(mem *driver.Memory, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteLent(mem, size)
}

func (c *pinnedCache) noteLent(mem *driver.Memory, size int) {
	c.asked, c.lent = c.asked+int64(roundUp(size, pageShift)), c.lent+int64(mem.Size)
	c.peak = max(c.peak, c.asked)
}

// put takes back the block of a buffer of size.
func (c *pinnedCache) put(mem *driver.Memory, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spare == nil {
		c.spare = map[int][]spareBlock{}
	}
	c.asked, c.lent = c.asked-int64(roundUp(size, pageShift)), c.lent-int64(mem.Size)
	c.spareBytes += int64(mem.Size)
	c.puts++
	c.spare[mem.Size] = append(c.spare[mem.Size], spareBlock{mem, c.period, c.puts})
}

// evictFor removes the blocks that must be unpinned before one is pinned for size.
func (c *pinnedCache) evictFor(size int) (evicted []*driver.Memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.spare) > 0 && !c.hasRoomFor(size) {
		evicted = append(evicted, c.remove(c.oldest()))
	}
	return evicted
}

// isUnused reports whether a block has been spare for a whole period.
func (c *pinnedCache) isUnused(b spareBlock) bool { return b.mem != nil && b.period+1 < c.period }

func (c *pinnedCache) hasUnused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isUnused(c.oldest())
}

// takeUnused removes at most one block, so that an op which comes meanwhile is held up only briefly.
func (c *pinnedCache) takeUnused() []*driver.Memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	if oldest := c.oldest(); c.isUnused(oldest) {
		return []*driver.Memory{c.remove(oldest)}
	}
	return nil
}

func (c *pinnedCache) oldest() (oldest spareBlock) {
	for _, blocks := range c.spare {
		if oldest.mem == nil || blocks[0].order < oldest.order {
			oldest = blocks[0]
		}
	}
	return oldest
}

// remove takes out a block that is the oldest of its size.
func (c *pinnedCache) remove(b spareBlock) *driver.Memory {
	c.keep(b.mem.Size, c.spare[b.mem.Size][1:])
	return b.mem
}

func (c *pinnedCache) beginPeriod() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.period++
	c.peak, c.lastPeak = c.asked, c.peak
}

func (c *pinnedCache) isEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.spare) == 0
}

func (c *pinnedCache) drain() (all []*driver.Memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, blocks := range c.spare {
		for _, b := range blocks {
			all = append(all, b.mem)
		}
	}
	c.spare, c.spareBytes = nil, 0
	return all
}
