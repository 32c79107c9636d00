package cuda

import (
	"fmt"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
)

type function struct {
	api    *cu.API
	gpu    *gpu
	handle cu.Function
	name   string
	params []image.Param
	// declared has an entry for each of params.
	declared  []declaration
	limits    driver.Limits
	variables []driver.Variable
	// attributes is nil for a kernel that is launched plainly.
	attributes *driver.Attributes
	// unfusable says that the kernel cannot take the place of another in a graph.
	unfusable atomic.Bool
	// cold says that the kernel has a stack frame and has not run. Its first launch may grow
	// every thread's stack, which waits for all running kernels.
	cold                    atomic.Bool
	registers, staticShared int
	// padding marks the helper that does nothing.
	padding bool
}

// loadFunction loads a kernel fully, so that its first launch stalls nothing.
func (d *device) loadFunction(m cu.Module, name string) (*function, error) {
	handle, err := d.api.ModuleFunction(m, name)
	if err == nil {
		err = d.api.LoadFunction(handle)
	}
	attribute := func(attr cu.FunctionAttribute) (value int) {
		if err == nil {
			value, err = d.api.FunctionAttribute(handle, attr)
		}
		return value
	}
	f := &function{api: d.api, gpu: d.gpu, handle: handle, name: name, limits: d.gpu.limits}
	f.limits.ThreadsPerBlock = attribute(cu.MaxThreadsPerBlock)
	f.limits.SharedBytes = attribute(cu.MaxDynamicShared)
	f.registers, f.staticShared = attribute(cu.Registers), attribute(cu.StaticSharedBytes)
	f.cold.Store(attribute(cu.LocalBytes) > 0)
	mostShared := d.gpu.limits.SharedBytes - f.staticShared
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	if mostShared > f.limits.SharedBytes {
		// A kernel that is refused still runs, within the default limit.
		if err := d.api.SetFunctionAttribute(handle, cu.MaxDynamicShared, mostShared); err == nil {
			f.limits.SharedBytes = mostShared
		} else if isLost(err) {
			return nil, err
		}
	}
	return f, nil
}

// argBytesPerCommand is cautious: a stream's queue holds 1,021 small launches, or 120 with 32,000 bytes of arguments.
const argBytesPerCommand = 3 << 10

func (f *function) Limits() driver.Limits {
	limits, bytes := f.limits, 0
	for _, p := range f.params {
		bytes += p.Size
	}
	limits.ExtraCommands = bytes / argBytesPerCommand
	return limits
}

func (f *function) Variables() []driver.Variable { return f.variables }

// fusable reports whether the kernel may go in a cached graph now.
func (f *function) fusable() bool { return !f.unfusable.Load() && !f.cold.Load() }

func (f *function) Occupancy(sharedBytes int) (driver.Occupancy, error) {
	if sharedBytes < 0 || sharedBytes > f.limits.SharedBytes {
		return driver.Occupancy{}, fmt.Errorf("%w: %d shared bytes; %s allows 0 to %d",
			driver.ErrInvalid, sharedBytes, f.name, f.limits.SharedBytes)
	}
	blocks, threads, err := f.api.Occupancy(f.handle, sharedBytes)
	return driver.Occupancy{ThreadsPerBlock: threads, Blocks: blocks}, err
}
