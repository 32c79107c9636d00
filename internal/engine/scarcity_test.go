package engine_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/internal/cpu"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

const mib = 1 << 20

// pinCapped opens a device that can pin so many bytes, beside its page of counters.
func pinCapped(t *testing.T, bytes int) *devctx.Device {
	const counters = 64 << 10
	fake := standin.Install(t, fmt.Sprint("-DHOST_BYTES=", bytes+counters))
	t.Cleanup(func() {
		if live := fake.Live(); live != 0 {
			t.Errorf("%d objects are left", live)
		}
	})
	return testdev.Open(t, "cuda")
}

func roundTrip(t *testing.T, dev *devctx.Device, size int) error {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data) // it never fails
	x, err := ops.AllocUnzeroed[byte](dev, size)
	if err != nil {
		return err
	}
	defer x.Free()
	got, err := ops.Then(x.Upload(data), x.Download()).Run(t.Context(), dev)
	if err == nil && !bytes.Equal(got, data) {
		return fmt.Errorf("%d bytes came back changed", size)
	}
	return err
}

func noErrors(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestPinnedMemoryIsSharedUnderACap(t *testing.T) {
	dev := pinCapped(t, 96*mib)
	wantPinned := func(when string, want int64) {
		t.Helper()
		if s := dev.Stats(); s.PinnedBytes != want || s.StagingBytes != 0 {
			t.Errorf("%s: %d bytes are pinned, want %d, and %d are staging", when, s.PinnedBytes, want, s.StagingBytes)
		}
	}
	x := testdev.Must(ops.AllocUnzeroed[byte](dev, 48*mib))(t)
	upload := func() error { return testdev.ErrOf(x.Upload(make([]byte, x.Len())).Run(t.Context(), dev)) }

	h := testdev.Must(ops.AllocHost[byte](dev, 64*mib))(t)
	noErrors(t, upload(), roundTrip(t, dev, 48*mib+1))
	wantPinned("beside a host buffer", 96*mib)
	h.Free()
	noErrors(t, upload())
	wantPinned("once the freed one has made way", 48*mib)

	h = testdev.Must(ops.AllocHost[byte](dev, 96*mib))(t)
	wantPinned("once staging has made way", 96*mib)
	testdev.WantError(t, upload(), devctx.ErrOutOfMemory, "pinning")
	h.Free()
	defer testdev.Must(ops.AllocHost[byte](dev, 40*mib))(t).Free()
	wantPinned("once a freed one of another size has made way", 40*mib)
	testdev.WantError(t, testdev.ErrOf(ops.AllocHost[byte](dev, 57*mib)), devctx.ErrOutOfMemory)
	testdev.Must(ops.AllocHost[byte](dev, 8*mib))(t)
	noErrors(t, upload())
}

func TestTransfersGoThroughWhateverCanBePinned(t *testing.T) {
	for _, room := range []int{20 << 10, 3 * mib, 5 * mib, 13 * mib} {
		t.Run(fmt.Sprint(room), func(t *testing.T) {
			dev := pinCapped(t, room)
			var all sync.WaitGroup
			for _, size := range []int{1, 5000, 8 << 10, 300_001, 2 * mib, 4*mib + 3, 9*mib + 7} {
				all.Go(func() {
					if err := errors.Join(roundTrip(t, dev, size), roundTrip(t, dev, size+1)); err != nil {
						t.Error(err)
					}
				})
			}
			all.Wait()
			// All of the staging makes way for a host buffer, which is not rounded up past the cap.
			testdev.Must(ops.AllocHost[byte](dev, room))(t)
			if s := dev.Stats(); s.PinnedBytes != int64(room) || s.StagingBytes != 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestTrySubmitLeavesUnpinningToOthers(t *testing.T) {
	dev := pinCapped(t, 5*mib)
	x := testdev.Must(ops.Alloc[byte](dev, 1))(t)
	testdev.Must(ops.AllocHost[byte](dev, 5*mib))(t).Free()
	try := func() error { return testdev.ErrOf(x.Upload([]byte{1}).TrySubmit(t.Context(), dev).Await(t.Context())) }
	testdev.WantError(t, try(), devctx.ErrBusy)
	noErrors(t, dev.WaitIdle(t.Context()), try())
}

// smallDevice is the GPU if the tests were asked to use one, and otherwise a stand-in of 64 MiB.
func smallDevice(t *testing.T, flags ...string) *rig {
	name := testdev.Name()
	if !strings.HasPrefix(name, "cuda") {
		standin.Install(t, append(flags, fmt.Sprint("-DDEVICE_BYTES=", 64*mib))...)
		name = "cuda"
	}
	ctx, cancel := context.WithTimeout(t.Context(), testdev.Patience)
	t.Cleanup(cancel)
	return &rig{T: t, ctx: ctx, dev: testdev.Open(t, name)}
}

func (r *rig) lineUp(n int) *future.Future[*ops.Buffer[byte]] {
	r.Helper()
	before := r.dev.Stats().AllocsWaiting
	f := future.Go(r.ctx, func(ctx context.Context) (*ops.Buffer[byte], error) { return ops.AllocWait[byte](ctx, r.dev, n) })
	r.eventually("the allocation is in line", func() bool {
		if _, err := f.Result(); !errors.Is(err, future.ErrPending) {
			r.Fatalf("it did not wait: %v", err)
		}
		return r.dev.Stats().AllocsWaiting > before
	})
	return f
}

func TestAllocWaitOnAFullDevice(t *testing.T) {
	for _, flags := range [][]string{nil, {standin.NoPools}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			r := smallDevice(t, flags...)
			free := int(testdev.Must(r.dev.FreeMemory())(t))
			most := free / 5 * 3
			held := testdev.Must(ops.AllocUnzeroed[byte](r.dev, most))(t)
			testdev.WantError(t, testdev.ErrOf(ops.Alloc[byte](r.dev, most)), devctx.ErrOutOfMemory)
			// The second is of another size, so it cannot simply take over the first's block.
			first, second := r.lineUp(most), r.lineUp(most/4*3)
			testdev.WantError(t, testdev.ErrOf(ops.AllocWait[byte](r.ctx, r.dev, free/4*5)), devctx.ErrOutOfMemory, "never fit")
			held.Free()
			testdev.Must(first.Await(r.ctx))(t).Free()
			defer testdev.Must(second.Await(r.ctx))(t).Free()

			// What another Device holds is not waited for.
			other := testdev.Open(t, r.dev.String())
			testdev.WantError(t, testdev.ErrOf(ops.AllocWait[byte](r.ctx, other, free/5*4)), devctx.ErrOutOfMemory)
			defer testdev.Must(ops.Alloc[byte](other, 1))(t).Free()
			testdev.WantError(t, testdev.ErrOf(ops.AllocWait[byte](r.ctx, other, free/5*4)), devctx.ErrOutOfMemory, "never fit")
		})
	}
}

func TestAllocWaitEndsWhenTheDeviceIsLost(t *testing.T) {
	r := newRig(t, cpu.Provider{}, failure{})
	r.cfg.MemoryLimit = 4
	r.ok(r.open())
	x := r.words(1)
	head, behind := r.lineUp(1), r.lineUp(1)
	r.cpu.Fault(errInjected)
	testdev.WantEach(t, devctx.ErrDeviceLost, run(r, x.Fill(1)), testdev.ErrOf(head.Await(r.ctx)), testdev.ErrOf(behind.Await(r.ctx)))
	r.ok(r.close())
	r.checkNothingLeft()
}

func TestAllocWaitKeepsItsDeadlineInsideTheDriver(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	r := hookedRig(t, cpu.Provider{}, func(call string) error {
		if call == "Device.Alloc" {
			entered <- struct{}{}
			<-proceed
		}
		return nil
	})
	ctx, cancel := context.WithCancel(r.ctx)
	go func() { <-entered; cancel() }()
	testdev.WantError(t, testdev.ErrOf(ops.AllocWait[byte](ctx, r.dev, 8)), context.Canceled)
	close(proceed)
	if r.checkIdle(); r.dev.Stats().DeviceBytes != 0 {
		t.Errorf("%+v", r.dev.Stats())
	}
}
