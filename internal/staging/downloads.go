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

var pending struct {
	count  atomic.Int32 // written under mu
	mu     sync.Mutex
	claims extentMap[*Claim] // mu
}

// A Claim is the slices that one future's downloads will write. A nil Claim has none.
type Claim struct {
	future promise.Untyped
	slices [][]byte
	first  [1][]byte // spares most claims an allocation
}

// ClaimDownloads notes that the downloads among transfers are pending until the claim is released.
func ClaimDownloads(transfers []Transfer, future promise.Untyped) (c *Claim) {
	for i := range transfers {
		t := &transfers[i]
		if t.Upload || len(t.Host) == 0 {
			continue
		}
		if c == nil {
			c = &Claim{future: future}
			c.slices = c.first[:0]
		}
		c.slices = append(c.slices, t.Host)
		pending.mu.Lock()
		pending.claims.add(extentOf(t.Host), c)
		pending.count.Add(1)
		pending.mu.Unlock()
	}
	return c
}

// Release comes after the downloads' last write, and before the future resolves with err.
func (c *Claim) Release(err error) {
	if c == nil {
		return
	}
	for _, host := range slices.Backward(c.slices) {
		Spoil(host, err)
		pending.mu.Lock()
		for i, claimed := range pending.claims.overlapping(extentOf(host)) {
			if claimed.value == c && claimed.extent == extentOf(host) {
				pending.claims.remove(i)
				break
			}
		}
		pending.count.Add(-1)
		pending.mu.Unlock()
	}
}

// PendingDownloads lists the futures that have yet to write the slices which the uploads among transfers read.
func PendingDownloads(transfers []Transfer) (futures []promise.Untyped) {
	if pending.count.Load() == 0 {
		return nil
	}
	for i := range transfers {
		if t := &transfers[i]; t.Upload && len(t.Host) > 0 {
			pending.mu.Lock()
			for _, claimed := range pending.claims.overlapping(extentOf(t.Host)) {
				futures = append(futures, claimed.value.future)
			}
			pending.mu.Unlock()
		}
	}
	return futures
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
		e := extentOf(t.Host)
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
