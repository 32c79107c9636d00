package webgpu

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader"
)

type module struct {
	kernels []*kernel // sorted by name
}

func (d *device) Load(src driver.Source) (driver.Module, error) {
	if err := d.queue.err(); err != nil {
		return nil, err
	}
	if src.WGSL == "" {
		return nil, fmt.Errorf("%w: a WebGPU device runs only WGSL, and the source has none", errors.ErrUnsupported)
	}
	text, err := image.Text(src.WGSL)
	if err != nil {
		return nil, err
	}
	compile := shader.Compile
	if d.queue.guard != nil {
		compile = shader.CompileGuarded
	}
	compiled, err := compile(text)
	if err != nil {
		return nil, err
	}
	m := &module{}
	for _, code := range compiled {
		k, err := d.newKernel(code)
		if err != nil {
			return nil, errors.Join(err, m.Unload())
		}
		m.kernels = append(m.kernels, k)
	}
	return m, nil
}

func (m *module) Names() []string {
	names := make([]string, len(m.kernels))
	for i, k := range m.kernels {
		names[i] = k.code.Name
	}
	return names
}

func (m *module) Function(name string) (driver.Function, error) {
	for _, k := range m.kernels {
		if k.code.Name == name {
			return k, nil
		}
	}
	return nil, driver.ErrNotFound
}

func (m *module) Global(string) (*driver.Memory, error) {
	return nil, unsupported("module variables")
}

func (m *module) Unload() error {
	for _, k := range m.kernels {
		k.destroy()
	}
	return nil
}
