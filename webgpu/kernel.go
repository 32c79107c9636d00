package webgpu

import (
	"errors"
	"fmt"

	"github.com/gogpu/gputypes"
	"github.com/gogpu/wgpu/hal"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader"
)

const (
	// maxBlocks is what Vulkan guarantees in every dimension. The library reports
	// only the first, which is often larger than the others.
	maxBlocks = 65535
	// fillingThreads is about as many threads as the largest GPUs keep resident.
	// WebGPU does not tell a device's size.
	fillingThreads = 1 << 18
)

// A kernel is the pipeline of one entry point.
type kernel struct {
	dev         *device
	code        *shader.Kernel
	groupLayout hal.BindGroupLayout
	layout      hal.PipelineLayout
	pipeline    hal.ComputePipeline
}

func (d *device) newKernel(code *shader.Kernel) (*kernel, error) {
	k := &kernel{dev: d, code: code}
	if err := k.checkLimits(); err != nil {
		return nil, fmt.Errorf("%w: kernel %s: %w", driver.ErrCompile, code.Name, err)
	}
	if err := k.build(); err != nil {
		k.destroy()
		if errors.Is(sentinelFor(err), driver.ErrDriver) {
			return nil, fmt.Errorf("%w: kernel %s: %w", driver.ErrCompile, code.Name, err)
		}
		return nil, d.queue.failed("loading kernel "+code.Name, err)
	}
	return k, nil
}

func (k *kernel) checkLimits() error {
	code, device, limits := k.code, &k.dev.limits, k.Limits()
	for i, n := range code.Workgroup {
		if n < 1 || n > limits.Threads[i] {
			return fmt.Errorf("@workgroup_size %v is not between 1 and the device's %v", code.Workgroup, limits.Threads)
		}
	}
	storage := len(code.Storage)
	if code.Guarded {
		storage++
	}
	for _, need := range []struct {
		what       string
		have, most int
	}{
		{"threads in a workgroup", k.threads(), limits.ThreadsPerBlock},
		{"bytes of var<workgroup>", code.WorkgroupBytes, int(device.MaxComputeWorkgroupStorageSize)},
		{"storage buffers", storage, int(device.MaxStorageBuffersPerShaderStage)},
		{"bytes of var<uniform>", code.UniformBytes(), int(device.MaxUniformBufferBindingSize)},
	} {
		if need.have > need.most {
			return fmt.Errorf("it has %d %s, and the device allows %d", need.have, need.what, need.most)
		}
	}
	return nil
}

func (k *kernel) build() error {
	device := k.dev.hal
	code, err := device.CreateShaderModule(&hal.ShaderModuleDescriptor{Source: hal.ShaderSource{SPIRV: k.code.SPIRV}})
	if err != nil {
		return err
	}
	defer device.DestroyShaderModule(code)
	k.groupLayout, err = device.CreateBindGroupLayout(&hal.BindGroupLayoutDescriptor{Entries: k.layoutEntries()})
	if err != nil {
		return err
	}
	k.layout, err = device.CreatePipelineLayout(&hal.PipelineLayoutDescriptor{BindGroupLayouts: []hal.BindGroupLayout{k.groupLayout}})
	if err != nil {
		return err
	}
	k.pipeline, err = onFixedStack(func() (hal.ComputePipeline, error) {
		return device.CreateComputePipeline(&hal.ComputePipelineDescriptor{
			Layout:  k.layout,
			Compute: hal.ComputeState{Module: code, EntryPoint: shader.EntryPoint},
		})
	})
	return err
}

func (k *kernel) layoutEntries() []gputypes.BindGroupLayoutEntry {
	var entries []gputypes.BindGroupLayoutEntry
	add := func(binding uint32, kind gputypes.BufferBindingType) {
		entries = append(entries, gputypes.BindGroupLayoutEntry{
			Binding:    binding,
			Visibility: gputypes.ShaderStageCompute,
			Buffer:     &gputypes.BufferBindingLayout{Type: kind},
		})
	}
	for _, s := range k.code.Storage {
		add(s.Binding, gputypes.BufferBindingTypeStorage)
	}
	if k.code.Guarded {
		add(k.code.GuardBinding, gputypes.BufferBindingTypeStorage)
	}
	if u := k.code.Uniform; u != nil {
		add(u.Binding, gputypes.BufferBindingTypeUniform)
	}
	return entries
}

// destroy also takes a partly built kernel: the library ignores nil.
func (k *kernel) destroy() {
	k.dev.hal.DestroyComputePipeline(k.pipeline)
	k.dev.hal.DestroyPipelineLayout(k.layout)
	k.dev.hal.DestroyBindGroupLayout(k.groupLayout)
}

func (k *kernel) threads() int {
	return k.code.Workgroup[0] * k.code.Workgroup[1] * k.code.Workgroup[2]
}

func (k *kernel) Limits() driver.Limits {
	l := &k.dev.limits
	return driver.Limits{
		Blocks:          [3]int{maxBlocks, maxBlocks, maxBlocks},
		Threads:         [3]int{int(l.MaxComputeWorkgroupSizeX), int(l.MaxComputeWorkgroupSizeY), int(l.MaxComputeWorkgroupSizeZ)},
		ThreadsPerBlock: int(l.MaxComputeInvocationsPerWorkgroup),
	}
}

func (k *kernel) Occupancy(sharedBytes int) (driver.Occupancy, error) {
	if sharedBytes != 0 {
		return driver.Occupancy{}, unsupported("dynamic shared memory")
	}
	return driver.Occupancy{ThreadsPerBlock: k.threads(), Blocks: min(fillingThreads/k.threads(), maxBlocks)}, nil
}
