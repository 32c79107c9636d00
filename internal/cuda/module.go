package cuda

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
)

type module struct {
	dev    *device
	handle cu.Module
	// code is kept for a driver that loads lazily to read again.
	code      []byte
	functions map[string]*function // by symbol
	names     kernelNames
}

// addKernels loads every kernel of the image.
func (m *module) addKernels(img *image.Module) error {
	api, lacking := m.dev.api, unresolved(img)
	switch {
	case img.Format == image.Fatbin && api.CanListKernels() && len(lacking) == 0:
		return m.addListed(img.Kernels)
	case img.Unread:
		return fmt.Errorf("%w: %w: the fatbin does not show its kernels for this GPU, and a driver for CUDA %v cannot list them; "+
			"build it with nvcc --no-compress -arch=sm_%d, or install NVIDIA driver 550 or later",
			driver.ErrCompile, errors.ErrUnsupported, api.Driver.Version(), m.dev.gpu.arch())
	}
	for _, k := range img.Kernels {
		switch err := m.add(k); {
		case err == nil:
		case !errors.Is(err, cudaffi.ErrNotFound):
			return err
		case len(lacking) > 0:
			return fmt.Errorf("%w: the driver left out kernel %s, as the module calls but lacks %s; "+
				"compile those functions with it, or link it with nvcc -dlink", driver.ErrCompile, k.Name, someOf(lacking))
		}
		// Otherwise the driver keeps the kernel to itself, or took another member.
	}
	return nil
}

// add loads a kernel, unless no launch could give it its arguments.
func (m *module) add(k image.Kernel) error {
	return m.addChecked(k, func(*function, *image.Kernel) error { return nil })
}

// addChecked is add that lets check correct the kernel's description, once it is loaded.
func (m *module) addChecked(k image.Kernel, check func(*function, *image.Kernel) error) error {
	if referenceAt(k.Params) >= 0 {
		m.functions[k.Name] = &function{name: k.Name, params: k.Params}
		return nil
	}
	f, err := m.dev.loadFunction(m.handle, k.Name)
	if err != nil {
		return err
	}
	if err := check(f, &k); err != nil {
		return err
	}
	if err := f.applyShape(k.Shape); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	f.params, m.functions[k.Name] = k.Params, f
	return nil
}

func referenceAt(params []image.Param) int {
	return slices.IndexFunc(params, func(p image.Param) bool { return p.Kind == image.Reference })
}

// addListed asks the driver what it took from a fatbin, since only it knows which
// member that was. It tells no types, so they come from the kernels expected,
// wherever it bears those out.
func (m *module) addListed(expected []image.Kernel) error {
	names, err := m.dev.api.KernelNames(m.handle)
	if err != nil {
		return err
	}
	byName := map[string]image.Kernel{}
	for _, k := range expected {
		byName[k.Name] = k
	}
	for _, name := range names {
		k := byName[name]
		k.Name = name
		// One that is not found is a function, but not one that the host can launch.
		if err := m.addChecked(k, believeDriver); err != nil && !errors.Is(err, cudaffi.ErrNotFound) {
			return err
		}
	}
	return nil
}

// believeDriver describes k by the driver's sizes alone, unless those bear k out.
func believeDriver(f *function, k *image.Kernel) error {
	sizes, err := f.api.ParamSizes(f.handle)
	if err != nil || slices.EqualFunc(k.Params, sizes, func(p image.Param, size int) bool { return p.Size == size }) {
		return err
	}
	k.Params, k.Shape = nil, image.Shape{}
	for _, size := range sizes {
		k.Params = append(k.Params, image.Param{Size: size, Kind: image.Opaque})
	}
	return nil
}

func (m *module) Names() []string { return slices.Sorted(maps.Keys(m.functions)) }

// find takes a symbol or a C++ name.
func (m *module) find(name string) (*function, error) {
	if f, ok := m.functions[name]; ok {
		return f, nil
	}
	symbol, err := m.names.resolve(name)
	return m.functions[symbol], err
}

func (m *module) Function(name string) (driver.Function, error) {
	f, err := m.find(name)
	if err != nil {
		return nil, err
	}
	if i := referenceAt(f.params); i >= 0 {
		return nil, fmt.Errorf("%w: parameter %d is a texture, surface or sampler reference, which no argument can stand for; "+
			"use a texture or surface object", errors.ErrUnsupported, i)
	}
	return f, nil
}

func (m *module) Global(name string) (*driver.Memory, error) {
	if name != "" && !strings.ContainsRune(name, 0) {
		addr, size, err := m.dev.api.ModuleGlobal(m.handle, name)
		if err == nil {
			return &driver.Memory{Addr: addr, Size: size}, nil
		}
		if !errors.Is(err, cudaffi.ErrNotFound) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: global %q", driver.ErrNotFound, name)
}

// Unload first drops every cached graph, since any may have held one of these kernels.
// Rebuilding them costs little beside the unload, which stalls the whole GPU.
func (m *module) Unload() error {
	api := m.dev.api
	defer m.dev.stall()()
	defer api.SetCaptureMode(api.Relax())
	var err error
	for s := range m.dev.streams.Range {
		err = errors.Join(err, s.(*stream).graphs.drop())
	}
	return errors.Join(err, api.UnloadModule(m.handle))
}
