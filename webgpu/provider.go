package webgpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"
	"github.com/gogpu/wgpu/hal/vulkan"

	"github.com/gpuasync/gpuasync/internal/driver"
	_ "github.com/gpuasync/gpuasync/webgpu/internal/linkfix" // for builds with cgo
)

const providerName = "webgpu"

func init() { driver.Register(providerName, provider{}) }

// The provider drives the library's Vulkan layer, not the WebGPU objects above
// it. Those cannot list adapters, keep a buffer mapped while the device uses it,
// copy single bytes, or exceed 256 MiB in a buffer.
type provider struct{}

// adapters lists the Vulkan devices, best first. Their instance lasts for the
// process: destroying it would unload drivers that may still own threads.
var adapters = sync.OnceValues(func() ([]hal.ExposedAdapter, error) {
	instance, err := onFixedStack(func() (hal.Instance, error) {
		return vulkan.Backend{}.CreateInstance(&hal.InstanceDescriptor{})
	})
	if err != nil {
		return nil, noAdapter(err)
	}
	found := instance.EnumerateAdapters(nil)
	if len(found) == 0 {
		return nil, noAdapter(errors.New("no Vulkan driver reports a device"))
	}
	sortAdapters(found)
	return found, nil
})

func noAdapter(cause error) error {
	return fmt.Errorf("%w: no WebGPU adapter (%w); install the Vulkan loader and your GPU's Vulkan driver "+
		"(on Debian, libvulkan1 and mesa-vulkan-drivers, which also runs without a GPU)", driver.ErrUnavailable, cause)
}

func sortAdapters(list []hal.ExposedAdapter) {
	rank := func(a hal.ExposedAdapter) int {
		switch a.Info.DeviceType {
		case gputypes.DeviceTypeDiscreteGPU:
			return 0
		case gputypes.DeviceTypeIntegratedGPU:
			return 1
		case gputypes.DeviceTypeCPU:
			return 3
		default:
			return 2
		}
	}
	slices.SortStableFunc(list, func(a, b hal.ExposedAdapter) int { return cmp.Compare(rank(a), rank(b)) })
}

// describe leaves out the memory size and UUID, which WebGPU does not reveal.
func describe(ordinal int, a hal.ExposedAdapter) driver.Info {
	return driver.Info{
		Provider: providerName,
		Ordinal:  ordinal,
		Name:     a.Info.Name,
		Driver:   a.Info.DriverInfo,
		Software: a.Info.DeviceType == gputypes.DeviceTypeCPU,
		Queues:   1,
		Features: driver.WGSL | driver.DeviceCopy | driver.Graphs | driver.HostBuffers,
	}
}

func (provider) List() ([]driver.Info, error) {
	found, err := adapters()
	if err != nil {
		return nil, err
	}
	infos := make([]driver.Info, len(found))
	for i, a := range found {
		infos[i] = describe(i, a)
	}
	return infos, nil
}

func adapterAt(ordinal int) (hal.ExposedAdapter, error) {
	found, err := adapters()
	if err != nil {
		return hal.ExposedAdapter{}, err
	}
	if ordinal < 0 || ordinal >= len(found) {
		return hal.ExposedAdapter{}, fmt.Errorf("%w: no WebGPU adapter %d; there are %d, counted from 0", driver.ErrUnavailable, ordinal, len(found))
	}
	return found[ordinal], nil
}

func (provider) Open(ordinal int, cfg driver.Config) (driver.Device, error) {
	adapter, err := adapterAt(ordinal)
	if err != nil {
		return nil, err
	}
	d, err := openDevice(describe(ordinal, adapter), adapter, cfg)
	if err != nil {
		return nil, fmt.Errorf("%w: opening %s: %w", driver.ErrUnavailable, adapter.Info.Name, err)
	}
	return d, nil
}
