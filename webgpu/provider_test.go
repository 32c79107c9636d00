package webgpu

import (
	"errors"
	"math"
	"testing"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
)

func TestRegisteredProviderOpensWhatItLists(t *testing.T) {
	firstAdapter(t)
	p, ok := driver.Lookup("webgpu")
	if !ok {
		t.Fatal("not registered")
	}
	infos, err := p.List()
	check(t, err)
	t.Logf("adapters: %+v", infos)
	dev, err := p.Open(0, driver.Config{})
	check(t, err)
	if got := dev.Info(); got != infos[0] || got.Name == "" {
		t.Errorf("opened %+v, listed %+v", got, infos[0])
	}
	check(t, dev.Close())
	for _, ordinal := range []int{-1, len(infos)} {
		_, err := p.Open(ordinal, driver.Config{})
		wantError(t, err, driver.ErrUnavailable, "no WebGPU adapter")
	}
}

func TestSoftwareComesLast(t *testing.T) {
	want := []gputypes.DeviceType{
		gputypes.DeviceTypeDiscreteGPU, gputypes.DeviceTypeIntegratedGPU, gputypes.DeviceTypeVirtualGPU, gputypes.DeviceTypeCPU,
	}
	list := make([]hal.ExposedAdapter, len(want))
	for i, kind := range want {
		list[len(list)-1-i].Info.DeviceType = kind
	}
	sortAdapters(list)
	for i, a := range list {
		if a.Info.DeviceType != want[i] {
			t.Errorf("adapter %d is %v, want %v", i, a.Info.DeviceType, want[i])
		}
	}
}

func TestDevicesAreIndependent(t *testing.T) {
	r := newRig(t, driver.Config{})
	t.Run("lose and close another", func(t *testing.T) {
		other := newRig(t, driver.Config{})
		other.spy.lost.Store(true)
		wantError(t, other.lane().Query(), driver.ErrDeviceLost, "")
	})
	l, out := r.lane(), r.pinned(1)
	check(t, l.Fill(out, []byte{7}), l.finish())
	if got := out.Bytes()[0]; got != 7 {
		t.Errorf("got %d, want 7", got)
	}
}

func TestWhatIsLackingIsRefused(t *testing.T) {
	r := newRig(t, driver.Config{})
	_, err := r.dev.Import(4096, 4)
	wantError(t, err, errors.ErrUnsupported, "import")
	_, err = r.dev.NewEvent(true)
	wantError(t, err, errors.ErrUnsupported, "timing")
	_, err = r.dev.Load(driver.Source{PTX: ".version 8.0"})
	wantError(t, err, errors.ErrUnsupported, "WGSL")
}

func TestOutOfMemoryLeavesTheDeviceUsable(t *testing.T) {
	r := newRig(t, driver.Config{})
	for _, size := range []int{1 << 42, math.MaxInt} {
		_, err := r.dev.Alloc(size)
		wantError(t, err, driver.ErrOutOfMemory, "bytes")
		_, err = r.dev.AllocHost(size)
		wantError(t, err, driver.ErrOutOfMemory, "bytes")
	}
	const beyondWebGPUDefault = 300 << 20
	m, err := r.dev.Alloc(beyondWebGPUDefault)
	check(t, err)
	held, err := r.dev.Reserved()
	check(t, err, r.dev.Free(m))
	left, err := r.dev.Reserved()
	check(t, err)
	if held != beyondWebGPUDefault || left != 0 {
		t.Errorf("reserved %d bytes, then %d", held, left)
	}
}

func TestPinnedMemoryIsAlwaysCoherent(t *testing.T) {
	r := newRig(t, driver.Config{})
	r.spy.incoherent.Store(true)
	m := r.pinned(8)
	mapping, err := r.dev.hal.MapBuffer(bufferOf(m), 0, 8)
	check(t, err)
	if !mapping.IsCoherent {
		t.Error("got memory that needs flushing")
	}
}
