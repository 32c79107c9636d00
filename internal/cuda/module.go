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
	functions map[string]*function
}

// addDeclared loads the kernels that the image declares.
func (m *module) addDeclared(img *image.Module) error {
	for _, k := range img.Kernels {
		f, err := m.dev.loadFunction(m.handle, k.Name)
		if errors.Is(err, cudaffi.ErrNotFound) {
			continue // a fatbin may hold it for other GPUs only
		}
		if err != nil {
			return err
		}
		f.params = k.Params
		m.functions[k.Name] = f
	}
	return nil
}

// addListed loads the kernels that the driver finds, for an image that hides them.
func (m *module) addListed(*image.Module) error {
	names, err := m.dev.api.KernelNames(m.handle)
	if err != nil {
		return err
	}
	for _, name := range names {
		f, err := m.dev.loadFunction(m.handle, name)
		if err != nil {
			return err
		}
		sizes, err := m.dev.api.ParamSizes(f.handle)
		if err != nil {
			return err
		}
		for _, size := range sizes {
			f.params = append(f.params, image.Param{Size: size, Kind: image.Opaque})
		}
		m.functions[name] = f
	}
	return nil
}

func (m *module) Names() []string { return slices.Sorted(maps.Keys(m.functions)) }

func (m *module) Function(name string) (driver.Function, error) {
	if f, ok := m.functions[name]; ok {
		return f, nil
	}
	return nil, fmt.Errorf("%w: kernel %q", driver.ErrNotFound, name)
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

// Unload first drops every chain, since any may have held one of these kernels.
// Rebuilding them costs little beside the unload, which stalls the whole GPU.
func (m *module) Unload() error {
	api := m.dev.api
	defer api.SetCaptureMode(api.Relax())
	var err error
	for s := range m.dev.streams.Range {
		err = errors.Join(err, s.(*stream).chains.drop())
	}
	return errors.Join(err, api.UnloadModule(m.handle))
}
