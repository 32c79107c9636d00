package cuda

import (
	"bytes"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// seedRepeats is how much of a long fill is written by strided memsets, which are
// slow, before copies take over.
const seedRepeats = 1 << 15

// Fill takes one command if the pattern comes down to an aligned 1, 2 or 4 bytes.
// Otherwise it takes at most one for each unit of the pattern, and one for each
// doubling past seedRepeats. None refers to Go memory, so all can be captured.
func (q *queue) Fill(dst driver.Span, pattern []byte) error {
	pattern = shortestPeriod(pattern)
	addr, repeats := dst.Addr(), dst.Len/len(pattern)
	unit := widestUnit(addr, len(pattern))
	if unit == len(pattern) {
		return q.api.Memset(q.handle, addr, pattern, repeats)
	}
	// A copy within pinned memory would block the caller until the stream reached it.
	if !dst.Mem.Pinned {
		repeats = min(repeats, seedRepeats)
	}
	if err := q.fillStrided(addr, pattern, unit, repeats); err != nil {
		return err
	}
	for done := repeats * len(pattern); done < dst.Len; done *= 2 {
		if err := q.api.Copy(q.handle, addr+uintptr(done), addr, min(done, dst.Len-done)); err != nil {
			return err
		}
	}
	return nil
}

// fillStrided writes each run of equal units as a column of a table whose rows
// are the repeats.
func (q *queue) fillStrided(addr uintptr, pattern []byte, unit, repeats int) error {
	for start := 0; start < len(pattern); {
		value, end := pattern[start:start+unit], start+unit
		for bytes.HasPrefix(pattern[end:], value) {
			end += unit
		}
		if err := q.api.MemsetRows(q.handle, addr+uintptr(start), value, (end-start)/unit, len(pattern), repeats); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func shortestPeriod(pattern []byte) []byte {
	n := len(pattern)
	for period := 1; period <= n/2; period++ {
		if n%period == 0 && bytes.Equal(pattern[period:], pattern[:n-period]) {
			return pattern[:period]
		}
	}
	return pattern
}

// widestUnit is the widest memset that the address and the period are aligned for.
func widestUnit(addr uintptr, period int) int {
	unit := 4
	for addr%uintptr(unit) != 0 || period%unit != 0 {
		unit /= 2
	}
	return unit
}
