package staging

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/spoil"
)

// This file keeps the slices that failed downloads were to write, so that their old contents are
// not uploaded as if they were results. Package spoil has the rule.

// mostSpoiled bounds the slices that are kept alive for errors which nobody looks at. The oldest are forgotten.
const mostSpoiled = 64

type spoiledSlice struct {
	host  []byte
	cause *spoil.Cause
	from  *Pool
}

// spoiled is the process's, as a slice may go from one device to another.
var spoiled struct {
	some atomic.Bool // written under mu
	mu   sync.Mutex
	list []spoiledSlice // mu
}

// SpoilDownloads marks the slices of an op that was refused with err.
func (p *Pool) SpoilDownloads(transfers []Transfer, err error) {
	for i := range transfers {
		if t := &transfers[i]; !t.Upload && len(t.Host) > 0 {
			p.spoilSlice(t.Host, err)
		}
	}
}

// spoilSlice does nothing for an error with no cause, such as a cancellation.
func (p *Pool) spoilSlice(host []byte, err error) {
	cause, ok := errors.AsType[*spoil.Cause](err)
	if !ok {
		return
	}
	editSpoiled(func() {
		if len(spoiled.list) == mostSpoiled {
			spoiled.list = slices.Delete(spoiled.list, 0, 1)
		}
		spoiled.list = append(spoiled.list, spoiledSlice{host, cause, p})
	})
}

// CheckUploads returns what has spoiled a slice that transfers upload. If nothing has, it
// unmarks the slices that transfers download over.
func CheckUploads(transfers []Transfer) (cause *spoil.Cause) {
	if !spoiled.some.Load() {
		return nil
	}
	editSpoiled(func() {
		for _, s := range spoiled.list {
			if slices.ContainsFunc(transfers, s.isReadBy) {
				cause = s.cause
				return
			}
		}
		spoiled.list = slices.DeleteFunc(spoiled.list, func(s spoiledSlice) bool { return slices.ContainsFunc(transfers, s.isCoveredBy) })
	})
	return cause
}

func (s spoiledSlice) isReadBy(t Transfer) bool {
	return t.Upload && max(startOf(t.Host), startOf(s.host)) < min(endOf(t.Host), endOf(s.host))
}

func (s spoiledSlice) isCoveredBy(t Transfer) bool {
	return !t.Upload && startOf(t.Host) <= startOf(s.host) && endOf(s.host) <= endOf(t.Host)
}

// ForgetSpoiled lets go of the slices of a device that has closed.
func (p *Pool) ForgetSpoiled() {
	editSpoiled(func() {
		spoiled.list = slices.DeleteFunc(spoiled.list, func(s spoiledSlice) bool { return s.from == p })
	})
}

// editSpoiled calls fn under the lock, with the slices of received causes gone.
func editSpoiled(fn func()) {
	spoiled.mu.Lock()
	defer spoiled.mu.Unlock()
	spoiled.list = slices.DeleteFunc(spoiled.list, func(s spoiledSlice) bool { return s.cause.Received() })
	fn()
	spoiled.some.Store(len(spoiled.list) > 0)
}
