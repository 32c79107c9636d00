package staging

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/gpuasync/gpuasync/internal/spoil"
)

// This file remembers the slices that failed downloads were to write, so that their old contents are
// not uploaded as if they were results. Package spoil has the rule. An error that nobody looks at
// must cost no memory for good, so a mark does not keep its slice alive, and ends with the slice.

type sliceMark struct {
	cause *spoil.Cause
	// slice tells when the address may have become another slice's. It is zero for memory that is not Go's.
	slice weak.Pointer[byte]
}

func (m sliceMark) hasEnded() bool {
	return m.cause.Received() || (m.slice != weak.Pointer[byte]{} && m.slice.Value() == nil)
}

// weakly is a weak pointer to the slice, or zero if the slice is not Go's memory. For such memory
// weak.Make would end the process, so AddCleanup, which only panics, is tried first.
func weakly(host []byte) weak.Pointer[byte] {
	defer func() { _ = recover() }()
	runtime.AddCleanup(&host[0], func(int) {}, 0).Stop()
	return weak.Make(&host[0])
}

// spoiled is the process's, as a slice may go from one device to another, and outlive both.
var spoiled struct {
	some  atomic.Bool // written under mu
	mu    sync.Mutex
	marks extentMap[sliceMark] // mu
	swept int                  // mu; the index of the mark that editSpoiled looks at next
}

// Spoil marks a slice, not empty, that an op was to write before it failed with err. Spoil does nothing
// for an error with no cause, such as a cancellation.
func Spoil(host []byte, err error) {
	if cause, ok := errors.AsType[*spoil.Cause](err); ok {
		editSpoiled(func() {
			unmark(extentOf(host))
			spoiled.marks.add(extentOf(host), sliceMark{cause, weakly(host)})
		})
	}
}

// unmark removes the marks that e covers. The caller holds the lock.
func unmark(e extent) {
	for i, marked := range spoiled.marks.overlapping(e) {
		if e.covers(marked.extent) {
			spoiled.marks.remove(i)
		}
	}
}

// CheckUploads returns what has spoiled a slice that transfers upload. If nothing has, it
// unmarks the slices that transfers download over.
func CheckUploads(transfers []Transfer) (cause *spoil.Cause) {
	if len(transfers) == 0 || !spoiled.some.Load() {
		return nil
	}
	editSpoiled(func() {
		if cause = causeOfUploads(transfers); cause != nil {
			return
		}
		for i := range transfers {
			if t := &transfers[i]; !t.Upload {
				unmark(extentOf(t.Host))
			}
		}
	})
	return cause
}

func causeOfUploads(transfers []Transfer) *spoil.Cause {
	for i := range transfers {
		if t := &transfers[i]; t.Upload {
			for _, marked := range spoiled.marks.overlapping(extentOf(t.Host)) {
				if !marked.value.hasEnded() {
					return marked.value.cause
				}
			}
		}
	}
	return nil
}

// sweptAtOnce is more than the one mark that an edit can add, so ended marks do not pile up.
const sweptAtOnce = 4

// editSpoiled calls fn under the lock, and then removes some of the marks that have ended.
func editSpoiled(fn func()) {
	spoiled.mu.Lock()
	defer spoiled.mu.Unlock()
	fn()
	m := &spoiled.marks
	for range min(sweptAtOnce, len(m.entries)) {
		if spoiled.swept %= len(m.entries); m.entries[spoiled.swept].value.hasEnded() {
			m.remove(spoiled.swept)
		} else {
			spoiled.swept++
		}
	}
	spoiled.some.Store(len(m.entries) > 0)
}
