package resource

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/internal/domain"
	"github.com/gpuasync/gpuasync/internal/driver"
)

const mebibyte = 1 << 20

// A ledgerGPU is a provider that only keeps the accounts of a pool, on a GPU of 1 GiB.
type ledgerGPU struct {
	driver.Device
	traffic                driver.Traffic
	freeStalls             bool
	used, reserved, others int64
	pinned                 int64
	calls                  int
}

func (g *ledgerGPU) Info() driver.Info {
	return driver.Info{MemoryBytes: 1024 * mebibyte, Features: driver.HostBuffers, FreeStalls: g.freeStalls}
}

func (g *ledgerGPU) Traffic() *driver.Traffic      { return &g.traffic }
func (g *ledgerGPU) Enter() (driver.Thread, error) { g.calls++; return 0, nil }
func (g *ledgerGPU) Leave(driver.Thread)           {}
func (g *ledgerGPU) Trim() error                   { g.reserved = g.used; return nil }
func (g *ledgerGPU) Unreserved() (int64, error)    { return 1024*mebibyte - g.reserved - g.others, nil }
func (g *ledgerGPU) DrainIdle() []*driver.Memory   { return nil }

func (g *ledgerGPU) Alloc(size int) (*driver.Memory, error) {
	g.used += int64(size)
	g.reserved = max(g.reserved, g.used)
	return &driver.Memory{Size: size}, nil
}

func (g *ledgerGPU) AllocHost(size int) (*driver.Memory, error) {
	g.pinned += int64(size)
	return &driver.Memory{Size: size, Bytes: make([]byte, size), Pinned: true}, nil
}

func (g *ledgerGPU) Free(m *driver.Memory) error {
	if m.Pinned {
		g.pinned -= int64(m.Size)
	} else {
		g.used -= int64(m.Size)
	}
	return nil
}

// sweepTest runs a test on a fake clock. cycle allocates buffers, frees them, and lets time pass.
func sweepTest(t *testing.T, gpu *ledgerGPU, test func(t *testing.T, s *Store, cycle func(count, size int, then time.Duration))) {
	synctest.Test(t, func(t *testing.T) {
		s := NewStore(domain.New(gpu, nil, nil), 0, false)
		s.Staging = gpu
		test(t, s, func(count, size int, then time.Duration) {
			var buffers []*Buffer
			for range count {
				b, err := s.Alloc(size, ElementOf[byte](), false)
				if err != nil {
					t.Fatal(err)
				}
				buffers = append(buffers, b)
			}
			for _, b := range buffers {
				b.Free()
			}
			// The gpu has no lock, so what has happened so far must be ordered before the next sweep.
			synctest.Wait()
			s.sweeper.mu.Lock()
			s.sweeper.mu.Unlock() //nolint:staticcheck // taking the lock is the point
			time.Sleep(then)
			synctest.Wait()
		})
	})
}

func TestTheSteadyStateMakesNoProviderCall(t *testing.T) {
	gpu := &ledgerGPU{others: 760 * mebibyte}
	sweepTest(t, gpu, func(t *testing.T, _ *Store, cycle func(int, int, time.Duration)) {
		cycle(4, 64*mebibyte, 0)
		before := gpu.calls
		for range 1000 {
			cycle(4, 64*mebibyte, 33*time.Millisecond)
		}
		if gpu.calls != before {
			t.Errorf("%d calls", gpu.calls-before)
		}
	})
}

func TestSpareGoesBackSoonerWhenTheGPUIsNearlyFull(t *testing.T) {
	for _, size := range []int{64 * mebibyte, 128 * mebibyte} { // on a shelf, and in the pool
		gpu := new(ledgerGPU)
		sweepTest(t, gpu, func(t *testing.T, _ *Store, cycle func(int, int, time.Duration)) {
			cycle(4, size, 5*sweepTick)
			if gpu.reserved != int64(4*size) {
				t.Errorf("with room to spare, %d bytes are kept", gpu.reserved)
			}
			gpu.others = 1000*mebibyte - gpu.reserved
			cycle(0, 0, sweepTick)
			if gpu.reserved != 0 {
				t.Errorf("on a full GPU, %d bytes are kept", gpu.reserved)
			}
		})
	}
}

func TestAPoolIsTrimmedOnlyOnceItsSpareIsUnused(t *testing.T) {
	gpu := new(ledgerGPU)
	sweepTest(t, gpu, func(t *testing.T, _ *Store, cycle func(int, int, time.Duration)) {
		for range 30 {
			cycle(2, 128*mebibyte, 333*time.Millisecond)
			if gpu.reserved != 256*mebibyte {
				t.Fatalf("in use, %d bytes are kept", gpu.reserved)
			}
		}
		cycle(0, 0, 2*ticksPerPeriod*sweepTick)
		if gpu.reserved != 0 {
			t.Errorf("unused, %d bytes are kept", gpu.reserved)
		}
	})
}

func TestTheSweepStallsNoRunningWork(t *testing.T) {
	for _, freeStalls := range []bool{false, true} {
		gpu := &ledgerGPU{freeStalls: freeStalls}
		sweepTest(t, gpu, func(t *testing.T, s *Store, cycle func(int, int, time.Duration)) {
			host, err := s.AllocHost(mebibyte, ElementOf[byte]())
			if err != nil {
				t.Fatal(err)
			}
			host.Free()
			gpu.traffic.Count(0, 1)
			cycle(1, mebibyte, time.Minute)
			if kept := gpu.reserved > 0; kept != freeStalls || gpu.pinned == 0 {
				t.Errorf("beside running work: %+v", gpu)
			}
			gpu.traffic.Count(1, 0)
			cycle(0, 0, 2*ticksPerPeriod*sweepTick)
			if gpu.reserved != 0 || gpu.pinned != 0 {
				t.Errorf("once idle: %+v", gpu)
			}
		})
	}
}
