package staging

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
)

// An upload reads its slice when its op is submitted, and a download writes its slice only when its
// op has ended. So an upload must not be submitted while a download into its slice is pending. This
// file keeps the process's pending downloads, for uploads to wait for.

// An extent is a pending download's slice, by address. The op keeps the slice alive.
type extent struct {
	start, end uintptr
	filler     promise.Untyped
}

var filling struct {
	count   atomic.Int32 // written under mu
	mu      sync.Mutex
	extents []extent // mu; by start
	longest uintptr  // mu; since extents was last empty
}

// firstFrom is the index of the first extent that starts at start or later. The caller holds the lock.
func firstFrom(start uintptr) int {
	return sort.Search(len(filling.extents), func(i int) bool { return filling.extents[i].start >= start })
}

// A Claim is the starts of the slices that one future's downloads will write.
type Claim []uintptr

// ClaimDownloads notes that the downloads among transfers are pending until the claim is released.
func ClaimDownloads(transfers []Transfer, filler promise.Untyped) (claim Claim) {
	for i := range transfers {
		if t := &transfers[i]; !t.Upload && len(t.Host) > 0 {
			claim = append(claim, startOf(t.Host))
			filling.mu.Lock()
			filling.extents = slices.Insert(filling.extents, firstFrom(startOf(t.Host)+1), extent{startOf(t.Host), endOf(t.Host), filler})
			filling.longest = max(filling.longest, uintptr(len(t.Host)))
			filling.count.Add(1)
			filling.mu.Unlock()
		}
	}
	return claim
}

// Release comes after the downloads' last write, and before the future resolves.
func (c Claim) Release(filler promise.Untyped) {
	for _, start := range slices.Backward(c) {
		filling.mu.Lock()
		i := firstFrom(start)
		i += slices.IndexFunc(filling.extents[i:], func(e extent) bool { return e.filler == filler })
		filling.extents = slices.Delete(filling.extents, i, i+1)
		if filling.count.Add(-1) == 0 {
			filling.longest = 0
		}
		filling.mu.Unlock()
	}
}

// Fillers lists the futures of the pending downloads into the slices that the uploads among transfers read.
func Fillers(transfers []Transfer) (fillers []promise.Untyped) {
	if filling.count.Load() == 0 {
		return nil
	}
	for i := range transfers {
		if t := &transfers[i]; t.Upload && len(t.Host) > 0 {
			filling.mu.Lock()
			for _, e := range filling.extents[firstFrom(startOf(t.Host)-filling.longest):firstFrom(endOf(t.Host))] {
				if e.end > startOf(t.Host) {
					fillers = append(fillers, e.filler)
				}
			}
			filling.mu.Unlock()
		}
	}
	return fillers
}

// CheckOrder refuses an op that uploads what it has downloaded, since the upload would get what the slice held before.
func CheckOrder(transfers []Transfer) error {
	// written is the downloads so far, with those that overlap joined, by start.
	written := make([]extent, 0, 4)
	for i := range transfers {
		t := &transfers[i]
		if len(t.Host) == 0 {
			continue
		}
		e := extent{start: startOf(t.Host), end: endOf(t.Host)}
		lo := sort.Search(len(written), func(i int) bool { return written[i].end > e.start })
		hi := sort.Search(len(written), func(i int) bool { return written[i].start >= e.end })
		switch {
		case lo < hi && t.Upload:
			return fmt.Errorf("%w: it uploads a slice that it downloads to earlier, but an upload reads its slice when the op "+
				"is submitted; use ops.Copy, a HostBuffer, or two ops", driver.ErrInvalid)
		case lo < hi:
			e.start, e.end = min(e.start, written[lo].start), max(e.end, written[hi-1].end)
			fallthrough
		case !t.Upload:
			written = slices.Replace(written, lo, hi, e)
		}
	}
	return nil
}
