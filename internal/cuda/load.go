package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/internal/image/cxxname"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// Load tries the forms from the quickest to load to the slowest. It passes over
// one that is sound but not for this GPU or driver; a broken one is an error.
func (d *device) Load(src driver.Source) (driver.Module, error) {
	defer d.api.SetCaptureMode(d.api.Relax())
	var passed []error
	for _, form := range []struct {
		given bool
		load  func(driver.Source) (*module, error)
	}{
		{len(src.Binary) > 0, d.loadBinary},
		{src.PTX != "", d.loadPTX},
		{src.CUDA != "", d.loadCUDA},
	} {
		if !form.given {
			continue
		}
		m, err := form.load(src)
		if err == nil {
			m.declareFromGo(src.Go)
			return m, nil
		}
		if !errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
		passed = append(passed, err)
	}
	if len(passed) == 0 {
		return nil, fmt.Errorf("%w: the source is empty for a CUDA device, which needs PTX, a cubin, a fatbin or CUDA C++", errors.ErrUnsupported)
	}
	return nil, errors.Join(passed...)
}

func (d *device) loadBinary(src driver.Source) (*module, error) {
	img, err := image.ParseBinary(src.Binary, d.gpu.arch())
	if err != nil {
		return nil, err
	}
	return d.loadImage(img)
}

func (d *device) loadPTX(src driver.Source) (*module, error) {
	img, err := image.ParsePTX(src.PTX)
	if err != nil {
		return nil, err
	}
	return d.loadImage(img)
}

func (d *device) loadCUDA(src driver.Source) (*module, error) {
	text, err := image.Text(src.CUDA)
	if err != nil {
		return nil, err
	}
	compiler, err := d.gpu.compiler()
	if err != nil {
		return nil, fmt.Errorf("%w: %w: CUDA C++ needs NVRTC: %w", driver.ErrCompile, errors.ErrUnsupported, err)
	}
	out, err := compiler.Compile(nvrtc.Program{
		Name: cmp.Or(src.Name, "module.cu"), Source: text, Headers: src.Headers,
		Instances: src.Instances, Options: src.CUDAOptions, Arch: d.gpu.arch(),
	})
	if err != nil {
		return nil, err
	}
	// Only PTX tells floats from integers, but the cubin needs no JIT and loads
	// on a driver a little older than the compiler.
	img, err := image.ParsePTX(out.PTX)
	if err != nil {
		return nil, err
	}
	if len(out.Cubin) > 0 {
		img.Code, img.Format = out.Cubin, image.Cubin
	}
	m, err := d.loadImage(img)
	if err != nil && out.HostLaunches && !isLost(err) {
		return nil, fmt.Errorf("%w\n%w", nvrtc.ErrHostCode, err)
	} else if err != nil {
		return nil, err
	}
	m.names.fromSource = true
	m.names.instances = out.Symbols
	maps.DeleteFunc(m.names.instances, func(_, symbol string) bool { return m.functions[symbol] == nil })
	m.declareFromCompiler(compiler, out)
	return m, nil
}

func (d *device) loadImage(img *image.Module) (*module, error) {
	if !img.CallsDeviceRuntime() {
		return d.loadAsIs(img)
	}
	m, err := d.loadWithRuntime(img)
	if err == nil || isLost(err) {
		return m, err
	}
	// The driver supplies a few of the runtime's functions itself.
	if m, plainErr := d.loadAsIs(img); plainErr == nil {
		return m, nil
	}
	return nil, err
}

func (d *device) loadAsIs(img *image.Module) (*module, error) {
	defer d.stall()()
	handle, err := d.api.LoadModule(img.Code)
	if err != nil {
		return nil, d.explainLoad(img, err)
	}
	m := &module{dev: d, handle: handle, code: img.Code, functions: map[string]*function{}}
	if err := m.addKernels(img); err != nil {
		_ = d.api.UnloadModule(handle) // the first error is the cause
		return nil, d.explainLoad(img, err)
	}
	for name, f := range m.functions {
		f.variables = img.VariablesOf(name)
	}
	m.declareFromSymbols()
	m.names.index = sync.OnceValue(func() *cxxname.Index { return cxxname.NewIndex(m.Names()) })
	return m, nil
}

// explainLoad adds the remedy to a failure that another form could avoid.
func (d *device) explainLoad(img *image.Module, err error) error {
	switch {
	case errors.Is(err, cudaffi.ErrNoBinaryForGPU):
		return fmt.Errorf("%w: the module has no code for %s; build it for sm_%d, or give PTX for that or an older target: %w",
			errors.ErrUnsupported, d.info.Name, d.gpu.arch(), err)
	case errors.Is(err, cudaffi.ErrUnsupportedPTXVersion):
		ptx := "the PTX in the binary"
		if v := img.PTXVersion; v[0] != 0 {
			ptx = fmt.Sprintf("PTX version %d.%d", v[0], v[1])
		}
		return fmt.Errorf("%w: %s is too new for this driver, which supports CUDA %v; "+
			"update the driver, build with a toolkit no newer than %[3]v, or give a cubin for sm_%[4]d: %[5]w",
			errors.ErrUnsupported, ptx, d.api.Driver.Version(), d.gpu.arch(), err)
	}
	return err
}
