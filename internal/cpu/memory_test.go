package cpu

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func poisoned(b []byte) bool { return bytes.Count(b, []byte{poison}) == len(b) }

func (r rig) wantReserved(want int64) {
	r.Helper()
	if got, err := r.dev.Reserved(); got != want || err != nil {
		r.Fatalf("reserved %d, %v; want %d", got, err, want)
	}
}

func TestMemoryIsAlignedAndPoisoned(t *testing.T) {
	r := open(t, driver.Config{})
	for pinned, alloc := range map[bool]func(int) (*driver.Memory, error){false: r.dev.Alloc, true: r.dev.AllocHost} {
		for _, size := range []int{1, 3, 8, 9, 100_001} {
			m, err := alloc(size)
			r.ok(err)
			if m.Size != size || len(m.Bytes) != size || cap(m.Bytes) != size || m.Pinned != pinned || m.Addr != 0 {
				t.Errorf("size %d: Size %d, len %d, cap %d, pinned %v", size, m.Size, len(m.Bytes), cap(m.Bytes), m.Pinned)
			}
			if uintptr(unsafe.Pointer(&m.Bytes[0]))%8 != 0 || !poisoned(m.Bytes) {
				t.Errorf("size %d: new memory is misaligned or not poisoned", size)
			}
			clear(m.Bytes)
			r.ok(r.dev.Free(m))
			if !poisoned(m.Bytes) {
				t.Errorf("size %d: freed memory is not poisoned", size)
			}
		}
	}
}

func TestPoolReusesAndTrims(t *testing.T) {
	r := open(t, driver.Config{})
	r.ok(errorOf(r.dev.AllocHost(512)))
	a, kept := r.alloc(1024), r.alloc(5)
	r.ok(r.dev.Free(a))
	r.wantReserved(1024 + 8)
	clear(a.Bytes)
	b := r.alloc(1024)
	if b == a || &b.Bytes[0] != &a.Bytes[0] || !poisoned(b.Bytes) {
		t.Error("want a new Memory over the freed bytes, poisoned again")
	}
	r.fails(r.dev.Free(a), driver.ErrFreed)
	r.ok(r.dev.Free(b), r.dev.Trim())
	r.wantReserved(8)
	r.ok(r.dev.Free(kept), r.dev.Trim())
	r.wantReserved(0)
}

func TestPoolStaysSmall(t *testing.T) {
	r := open(t, driver.Config{})
	var all []*driver.Memory
	for range 2 * maxSpareBlocks {
		all = append(all, r.alloc(8))
	}
	for _, m := range all {
		r.ok(r.dev.Free(m))
	}
	r.wantReserved(8 * maxSpareBlocks)
	r.ok(r.dev.Free(r.alloc(maxSpareBytes - 8)))
	r.wantReserved(maxSpareBytes)
}

func TestOutOfMemoryIsRecoverable(t *testing.T) {
	r := open(t, driver.Config{})
	for _, size := range []int{int(min(r.dev.Info().MemoryBytes+1, math.MaxInt)), math.MaxInt} {
		r.fails(errorOf(r.dev.Alloc(size)), driver.ErrOutOfMemory)
		r.fails(errorOf(r.dev.AllocHost(size)), driver.ErrOutOfMemory)
	}

	r.dev = newDevice(driver.Info{MemoryBytes: 1024})
	half := r.alloc(512)
	r.ok(errorOf(r.dev.AllocHost(256)))
	r.fails(errorOf(r.dev.Alloc(257)), driver.ErrOutOfMemory, "257", "256 of 1024")
	r.ok(r.dev.Free(half))
	r.alloc(768)
	r.wantReserved(768)
}

func TestBadMemoryCalls(t *testing.T) {
	r := open(t, driver.Config{})
	r.fails(errorOf(r.dev.Alloc(0)), driver.ErrInvalid)
	r.fails(errorOf(r.dev.AllocHost(-1)), driver.ErrInvalid)
	r.fails(r.dev.Free(nil), driver.ErrInvalid)
	r.fails(r.dev.Free(open(t, driver.Config{}).alloc(1)), driver.ErrForeign)
	r.fails(errorOf(r.dev.Import(4096, 1)), errors.ErrUnsupported)
}

func TestRepeat(t *testing.T) {
	for _, width := range []int{1, 3, 8, 12, 40_000} {
		pattern := make([]byte, width)
		for i := range pattern {
			pattern[i] = byte(i%251 + 1)
		}
		for _, count := range []int{1, 2, 3, 200_000 / width} {
			got := make([]byte, width*count)
			if repeat(got, pattern); !bytes.Equal(got, bytes.Repeat(pattern, count)) {
				t.Errorf("wrong bytes for %d copies of %d", count, width)
			}
		}
	}
}
