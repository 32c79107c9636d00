package staging

import (
	"bytes"
	"cmp"
	"slices"
	"unsafe"
)

func startOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func endOf(b []byte) uintptr { return startOf(b) + uintptr(len(b)) }

// snapshot points the uploads at a copy, on the Go heap, of what they have yet
// to read. Slices that overlap share one copy, so no byte is copied twice.
func (c *Copies) snapshot() {
	var uploads []*Transfer
	for i := range c.transfers {
		if t := &c.transfers[i]; t.Upload && t.Late == nil && len(t.Host) > 0 {
			uploads = append(uploads, t)
		}
	}
	slices.SortFunc(uploads, func(a, b *Transfer) int { return cmp.Compare(startOf(a.Host), startOf(b.Host)) })
	for len(uploads) > 0 {
		first := uploads[0].Host
		n, start, end := 1, startOf(first), endOf(first)
		for ; n < len(uploads) && startOf(uploads[n].Host) < end; n++ {
			end = max(end, endOf(uploads[n].Host))
		}
		// Slices that overlap lie in one allocation.
		copied := bytes.Clone(unsafe.Slice(&first[0], end-start))
		for _, t := range uploads[:n] {
			t.Host = copied[startOf(t.Host)-start:][:len(t.Host)]
		}
		uploads = uploads[n:]
	}
}
