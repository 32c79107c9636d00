package cuda

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func wantReserved(r *rig, ok func(int64) bool) {
	r.Helper()
	if n, err := r.dev.Reserved(); !ok(n) || err != nil {
		r.Errorf("Reserved = %d, %v", n, err)
	}
}

func TestPoolKeepsMemoryUntilTrimmed(t *testing.T) {
	r := newRig(t)
	m, err := r.dev.Alloc(1 << 20)
	r.ok(err)
	r.ok(r.dev.Free(m), r.stream.Sync())
	wantReserved(r, func(n int64) bool { return n >= 1<<20 })
	r.ok(r.dev.Trim())
	wantReserved(r, func(n int64) bool { return n == 0 })
}

func TestOutOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	r := newRig(t)
	_, err := r.dev.Alloc(1 << 42)
	standin.WantError(t, err, driver.ErrOutOfMemory, cudaffi.ErrOutOfMemory, 1<<42)
	wantReserved(r, func(n int64) bool { return n == 0 })
	wantValue(r, r.alloc(8), uint64(0))
}

func TestSmallBuffersDoNotPinWhatLargeOnesLeave(t *testing.T) {
	r := newRig(t)
	const large, count = 96 << 20, 3
	var freed []*driver.Memory
	for range count {
		m, err := r.dev.Alloc(large - 4096)
		r.ok(err)
		freed = append(freed, m)
		r.alloc(4096)
	}
	for _, m := range freed {
		r.ok(r.dev.Free(m))
	}
	r.ok(r.dev.Trim())
	wantReserved(r, func(n int64) bool { return n < large })
}

func TestMiddlingBuffersTakeOnlyTheirOwnPages(t *testing.T) {
	r := openRig(t, install(t, standin.Mapping), driver.Config{})
	live := r.fake.Live()
	for _, call := range []string{"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"} {
		r.fake.Fail(call, cudaffi.ErrOutOfMemory, 0, 1)
		_, err := r.dev.Alloc(3 << 20)
		standin.WantError(t, err, driver.ErrOutOfMemory, call)
	}
	m, err := r.dev.Alloc(3 << 20)
	r.ok(err)
	wantReserved(r, func(n int64) bool { return n == 4<<20 })
	r.ok(r.dev.Free(m))
	wantReserved(r, func(n int64) bool { return n == 0 })
	if leaked := r.fake.Live() - live; leaked != 0 {
		t.Errorf("%d objects leaked", leaked)
	}
}

func TestATierWithoutAPoolSharesTheFirst(t *testing.T) {
	r := fakeRig(t)
	r.fake.Fail("cuMemPoolCreate", cudaffi.ErrOutOfMemory, 0, 1)
	r.wantCalls(map[string]int32{"cuMemPoolCreate": 2, "cuMemAllocFromPoolAsync": 4}, func() {
		r.alloc(8)
		for range 3 {
			r.alloc(1 << 20)
		}
	})
}

func TestAllocWithoutPools(t *testing.T) {
	refusing := func(t *testing.T) *standin.Driver {
		fake := install(t)
		fake.Fail("cuMemPoolSetAttribute", cudaffi.ErrNotSupported, 0, 1)
		return fake
	}
	lacking := func(t *testing.T) *standin.Driver { return install(t, standin.NoPools) }
	for name, setUp := range map[string]func(*testing.T) *standin.Driver{"refusing": refusing, "lacking": lacking} {
		t.Run(name, func(t *testing.T) {
			r := openRig(t, setUp(t), driver.Config{})
			r.wantCalls(map[string]int32{"cuMemAlloc_v2": 1}, func() { r.alloc(100) })
			r.ok(r.dev.Trim())
			wantReserved(r, func(n int64) bool { return n == 100 })
		})
	}
}

func TestImport(t *testing.T) {
	r := newRig(t)
	// Its size is one the driver does not round up.
	const size = 2 << 20
	addr, err := r.dev.api.Alloc(size)
	r.ok(err)
	r.later(func() error { return r.dev.api.Free(addr) })
	for _, base := range []uintptr{addr, r.alloc(size).Addr()} {
		m, err := r.dev.Import(base+16, size-16)
		r.ok(err)
		r.ok(r.stream.Fill(m.Whole(), []byte{7}))
		wantValue(r, m.Whole().Sub(size-17, 1), byte(7))
	}

	_, err = r.dev.Import(addr+16, size-15)
	standin.WantError(t, err, driver.ErrInvalid, "do not fit")
	_, err = r.dev.Import(r.pinned(8).Addr(), 8)
	standin.WantError(t, err, driver.ErrInvalid, "host memory")
	_, err = r.dev.Import(4096, 8)
	standin.WantError(t, err, driver.ErrInvalid, "0x1000")
}

func TestImportFromAnotherGPU(t *testing.T) {
	r := fakeRig(t)
	here, other := r.alloc(8), r.open(1, driver.Config{})
	r.enter(other)
	_, err := other.Import(here.Addr(), 8)
	standin.WantError(t, err, driver.ErrInvalid, driver.ErrForeign, "GPU 0")
}

func TestFill(t *testing.T) {
	r := newRig(t)
	random := rand.NewChaCha8([32]byte{})
	patterns := [][]byte{{9, 9, 9, 9, 9, 9, 9, 9}, {1, 2, 1, 2, 1, 2}, {1, 2, 3, 4, 1, 2, 3, 4}, append(make([]byte, 20), 1, 2, 3, 4)}
	for _, n := range []int{1, 2, 3, 4, 6, 8, 16, 35} {
		pattern := make([]byte, n)
		_, _ = random.Read(pattern)
		patterns = append(patterns, pattern)
	}
	const long, guard = 2*seedRepeats + 77, 8
	for _, mem := range []driver.Span{r.alloc(35*long + 2*guard), r.pinned(35*long + 2*guard)} {
		for _, pattern := range patterns {
			for _, tc := range []struct{ offset, repeats int }{{0, 1}, {1, 3}, {2, 100}, {4, 5}, {0, long}, {3, long}} {
				want := append(make([]byte, tc.offset), bytes.Repeat(pattern, tc.repeats)...)
				want = append(want, make([]byte, guard)...)
				whole := mem.Sub(0, len(want))
				r.ok(r.stream.Fill(whole, []byte{0}), r.stream.Fill(mem.Sub(tc.offset, len(pattern)*tc.repeats), pattern))
				if !bytes.Equal(r.read(whole), want) {
					t.Errorf("pinned %t, pattern %v, %+v: wrong bytes", mem.Mem.Pinned, pattern, tc)
				}
			}
		}
	}
}

func TestFillTakesFewCommands(t *testing.T) {
	r := fakeRig(t)
	mem, host := r.alloc(8*seedRepeats<<4), r.pinned(8*seedRepeats<<1)
	double := []byte{0, 0, 0, 0, 0, 0, 0xf0, 0x3f}
	r.wantCalls(map[string]int32{"cuMemsetD8Async": 1, "cuMemcpyAsync": 0}, func() { r.ok(r.stream.Fill(mem, make([]byte, 64))) })
	r.wantCalls(map[string]int32{"cuMemsetD32Async": 1}, func() { r.ok(r.stream.Fill(mem, double[4:])) })
	r.wantCalls(map[string]int32{"cuMemsetD2D32Async": 2, "cuMemcpyAsync": 4}, func() { r.ok(r.stream.Fill(mem, double)) })
	r.wantCalls(map[string]int32{"cuMemsetD2D32Async": 2, "cuMemcpyAsync": 0}, func() { r.ok(r.stream.Fill(host, double)) })
}

// Each hardware queue is held by a kernel that ends when the test says, or else at
// a limit. A call that waits for those kernels lets their signals through.
func TestAllocDoesNotWaitForKernels(t *testing.T) {
	r := gpuRig(t)
	flag := r.pinned(8)
	gate := r.bind("gate", buffer(flag), scalar(uint64(2*time.Second)))
	streams := make([]*stream, 2*r.dev.info.Queues)
	for i := range streams {
		streams[i] = r.newStream(0, nil)
	}
	seq := streams[0].Counter().Word.Load() + 1
	for _, s := range streams {
		r.ok(s.Launch(gate), s.Signal(s.Counter().Word.Load()+1))
	}
	step := func(name string, err error) {
		t.Helper()
		r.ok(err)
		if streams[0].Counter().Word.Load() >= seq {
			t.Fatalf("%s waited for a kernel", name)
		}
	}
	defer func() {
		flag.Bytes()[0] = 1
		for _, s := range streams {
			r.ok(s.Sync())
		}
	}()
	for _, size := range []int{8, 1 << 20, 256 << 20, 8 << 20, 1 << 20} {
		m, err := r.dev.Alloc(size)
		step("Alloc", err)
		step("Free", r.dev.Free(m))
	}
}
