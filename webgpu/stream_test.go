package webgpu

import (
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func TestCountersFollowTheirOwnSubmissions(t *testing.T) {
	r := newRig(t, driver.Config{})
	a, b, buf := r.lane(), r.lane(), r.alloc(4)
	r.spy.progress.Store(new(uint64(0)))
	check(t, a.Fill(buf, []byte{1}), a.Signal(10), b.Fill(buf, []byte{2}), b.Signal(5), a.Signal(11), a.Fill(buf, []byte{3}), a.Signal(20))
	check(t, r.dev.hal.WaitIdle())
	for reached, want := range [][2]uint64{{0, 0}, {10, 0}, {11, 5}, {20, 5}} {
		r.spy.progress.Store(new(uint64(reached)))
		a.Counter().Refresh()
		if got := [2]uint64{a.Counter().Word.Load(), b.Counter().Word.Load()}; got != want {
			t.Errorf("after submission %d the counters are %v, want %v", reached, got, want)
		}
	}
}

func TestCounterNeverGoesBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		l, later := r.lane(), r.lane()
		l.Counter().Word.Store(9)
		check(t, l.signal(), later.finish())
		if got := l.Counter().Word.Load(); got != 9 {
			t.Errorf("the counter is %d, want 9", got)
		}
	})
}

func TestRefreshDoesNotWaitForASubmitter(t *testing.T) {
	r := newRig(t, driver.Config{})
	l := r.lane()
	check(t, l.signal())
	r.dev.queue.lock()
	l.Counter().Refresh()
	early := l.Counter().Word.Load()
	r.dev.queue.mu.Unlock()
	check(t, l.await())
	if early != 0 {
		t.Error("Refresh advanced the counter without the lock")
	}
}

func TestWaitOrdersStreams(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		producer, consumer, buf, out := r.lane(), r.lane(), r.alloc(1<<20), r.pinned(1)
		e, err := r.dev.NewEvent(false)
		check(t, err)
		for value := range byte(20) {
			// The consumer's batch is already open when the producer starts.
			check(t, consumer.Fill(out, []byte{0xff}), producer.Fill(buf, []byte{value}), producer.Record(e))
			check(t, consumer.Wait(e), consumer.Copy(out, buf.Sub(buf.Len-1, 1)), consumer.finish())
			if got := out.Bytes()[0]; got != value {
				t.Fatalf("got %d, want %d", got, value)
			}
		}
		check(t, e.Destroy())
	})
}

func TestSyncRunsUnsignalledCommands(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		l, out := r.lane(), r.pinned(8<<20)
		check(t, l.Fill(out, []byte{5}), l.Sync())
		if got := out.Bytes()[out.Len-1]; got != 5 {
			t.Errorf("got %d, want 5", got)
		}
	})
}

func TestOtherGoroutinesMayRecordQueryAndSync(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		const launches = 500
		l, x, affine := r.lane(), r.pinned(4), r.kernel("affine")
		clear(x.Bytes())
		var others sync.WaitGroup
		for range 3 {
			others.Go(func() {
				for range 100 {
					if err := errors.Join(l.Record(event{}), l.Query(), l.Sync(), r.dev.Trim()); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for range launches {
			check(t, l.run(affine, 1, buffer[uint32](x), scalar[uint32](1), scalar[uint32](1), scalar[int32](1)))
		}
		others.Wait()
		check(t, l.finish())
		if got := view[uint32](x)[0]; got != launches {
			t.Errorf("%d launches ran, want %d", got, launches)
		}
	})
}

func TestLostDevice(t *testing.T) {
	losses := map[string]func(*rig, *lane){
		"reported by a wait": func(r *rig, _ *lane) { r.spy.lost.Store(true) },
		"with its work claimed as done": func(r *rig, _ *lane) {
			r.spy.lost.Store(true)
			r.spy.progress.Store(new(uint64(1)))
		},
		"with impossible progress": func(r *rig, _ *lane) { r.spy.progress.Store(new(uint64(math.MaxUint64))) },
		"in a submission": func(r *rig, l *lane) {
			r.spy.submitError.Store(new(errors.New("vulkan: vkQueueSubmit failed: -2")))
			check(r, l.Fill(r.alloc(4), []byte{1}))
			wantError(r, l.signal(), driver.ErrDeviceLost, "vkQueueSubmit")
		},
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, r *rig) {
				l, unsubmitted, buf, empty := r.lane(), r.lane(), r.alloc(8), r.kernel("empty")
				r.spy.progress.Store(new(uint64(0)))
				check(t, l.Fill(buf, []byte{1}), l.signal(), unsubmitted.Fill(buf, []byte{2}), r.dev.hal.WaitIdle())
				lose(r, l)
				wantError(t, l.Sync(), driver.ErrDeviceLost, "")
				_, allocErr := r.dev.Alloc(4)
				_, hostErr := r.dev.AllocHost(4)
				_, streamErr := r.dev.NewStream(0, nil)
				_, loadErr := r.dev.Load(driver.Source{WGSL: "x"})
				for _, err := range []error{
					l.Query(), l.Fill(buf, []byte{1}), l.Copy(buf.Sub(0, 4), buf.Sub(4, 4)), l.run(empty, 1),
					l.signal(), l.Record(event{}), l.Wait(event{}), allocErr, hostErr, streamErr, loadErr,
				} {
					wantError(t, err, driver.ErrDeviceLost, "")
				}
				if got := l.Counter().Word.Load(); got != 0 {
					t.Errorf("the counter reached %d on a lost device", got)
				}
			})
		})
	}
}

func TestErrorsOfTheLibraryAreClassified(t *testing.T) {
	for text, want := range map[string]error{
		"vulkan: vkDeviceWaitIdle failed: -4":    driver.ErrDeviceLost,
		"vulkan: vkCreateBuffer failed: -2":      driver.ErrOutOfMemory,
		"vulkan: vkCreateCommandPool failed: -1": driver.ErrOutOfMemory,
		"vulkan: vkMapMemory failed: -5":         driver.ErrDriver,
		"vulkan: invalid fence":                  driver.ErrDriver,
	} {
		if got := sentinelFor(errors.New(text)); !errors.Is(got, want) {
			t.Errorf("%q is %v, want %v", text, got, want)
		}
	}
}
