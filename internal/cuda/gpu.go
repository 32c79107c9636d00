package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// A gpu is what every device opened on one GPU shares. It lasts for the process.
type gpu struct {
	api    *cu.API
	handle cu.Device
	info   driver.Info
	// limits leaves ThreadsPerBlock to each kernel.
	limits           driver.Limits
	hasPools, canMap bool
	// batches says that the driver may hold commands back until it is asked after them.
	batches  bool
	compiler func() (*nvrtc.Compiler, error)
	counters counterPool
	traffic  driver.Traffic
	size     gpuSize

	mu      sync.Mutex // held across loading and unloading the helpers
	users   int        // mu
	helpers *helpers   // mu; nil if they would not load
}

type gpuKey struct {
	api     *cu.API
	ordinal int
}

var gpus sync.Map // gpuKey to *gpu

func findGPU(api *cu.API, ordinal int) (*gpu, error) {
	key := gpuKey{api, ordinal}
	if g, ok := gpus.Load(key); ok {
		return g.(*gpu), nil
	}
	g, err := inspectGPU(api, ordinal)
	if err != nil {
		return nil, err
	}
	first, _ := gpus.LoadOrStore(key, g)
	return first.(*gpu), nil
}

func inspectGPU(api *cu.API, ordinal int) (*gpu, error) {
	handle, err := api.Device(ordinal)
	if err != nil {
		return nil, err
	}
	name, nameErr := api.DeviceName(handle)
	uuid, uuidErr := api.DeviceUUID(handle)
	memory, memoryErr := api.DeviceMemory(handle)
	err = errors.Join(nameErr, uuidErr, memoryErr)
	attribute := func(attr cu.DeviceAttribute) (value int) {
		if err == nil {
			value, err = api.DeviceAttribute(handle, attr)
		}
		return value
	}

	g := &gpu{
		api:    api,
		handle: handle,
		info: driver.Info{
			Provider:    "cuda",
			Ordinal:     ordinal,
			Name:        name,
			UUID:        fmt.Sprintf("GPU-%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:]),
			MemoryBytes: memory,
			Major:       attribute(cu.ComputeMajor),
			Minor:       attribute(cu.ComputeMinor),
			Driver:      "CUDA " + api.Driver.Version().String(),
			Queues:      hardwareQueues(api, handle),
			Features: driver.NativeModules | driver.Sessions | driver.RawStream | driver.DeviceCopy |
				driver.Graphs | driver.HostBuffers | driver.ForeignMemory | driver.Timing,
		},
		limits:   driver.Limits{SharedBytes: attribute(cu.MaxSharedOptIn)},
		hasPools: attribute(cu.PoolsSupported) != 0,
		canMap:   attribute(cu.MappingSupported) != 0,
		batches:  usesWDDM(),
		compiler: sync.OnceValues(func() (*nvrtc.Compiler, error) { return nvrtc.Load(api.Driver) }),
		counters: counterPool{api: api},
	}
	if api.Driver.DeviceCount() > 1 {
		g.info.Features |= driver.PeerCopy
	}
	g.size = gpuSize{attribute(cu.Multiprocessors), attribute(cu.RegistersPerMultiprocessor), attribute(cu.SharedPerMultiprocessor)}
	for axis := range cu.DeviceAttribute(3) {
		g.limits.Blocks[axis] = attribute(cu.MaxGridDimX + axis)
		g.limits.Threads[axis] = attribute(cu.MaxBlockDimX + axis)
	}
	if attribute(cu.UnifiedAddressing) == 0 && err == nil {
		err = fmt.Errorf("%s lacks unified addressing; use a 64-bit system and a newer GPU", name)
	}
	return g, err
}

func (g *gpu) describe() driver.Info {
	info := g.info
	if _, err := g.compiler(); err == nil {
		info.Features |= driver.RuntimeCompilation
	}
	return info
}

// arch is the compute capability as it appears in "sm_90".
func (g *gpu) arch() int { return 10*g.info.Major + g.info.Minor }
