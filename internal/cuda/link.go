package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// unresolved lists the functions that an image calls, less those that the driver
// gives every module.
func unresolved(img *image.Module) []string {
	return slices.DeleteFunc(slices.Clone(img.Imports), func(name string) bool {
		return name == "vprintf" || name == "malloc" || name == "free" || name == "__assertfail"
	})
}

var linkInputs = map[image.Format]cu.LinkInput{image.PTX: cu.LinkPTX, image.Cubin: cu.LinkCubin, image.Fatbin: cu.LinkFatbin}

// findDeviceRuntime is replaced in tests, which cannot hide an installed toolkit.
var findDeviceRuntime = func(c *nvrtc.Compiler) string { return nvrtc.FindToolkit(c).DeviceRuntime() }

// loadWithRuntime links code that launches kernels, or otherwise calls the device runtime.
func (d *device) loadWithRuntime(img *image.Module) (*module, error) {
	compiler, _ := d.gpu.compiler() // without one, the toolkit is sought in the usual places
	archive := findDeviceRuntime(compiler)
	if archive == "" {
		return nil, fmt.Errorf("%w: %w: the module calls %s, and the device runtime (cudadevrt) was not found; "+
			"set CUDA_HOME to a toolkit that has it, or give a binary linked with nvcc -dlink -cubin",
			driver.ErrCompile, errors.ErrUnsupported, someOf(unresolved(img)))
	}
	cubin, err := d.api.Link(linkInputs[img.Format], img.Code, archive)
	if err != nil {
		return nil, d.explainLoad(img, fmt.Errorf("link with %s: %w", archive, err))
	}
	// The kernels are still the image's: the cubin also has the runtime's own.
	m, err := d.loadAsIs(&image.Module{Code: cubin, Format: image.Cubin, Kernels: img.Kernels, Variables: img.Variables})
	if err != nil {
		return nil, err
	}
	// A graph's node cannot be changed to a kernel that launches others.
	for _, f := range m.functions {
		f.unfusable.Store(true)
	}
	return m, nil
}
