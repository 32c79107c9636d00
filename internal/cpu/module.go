package cpu

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type module struct {
	kernels map[string]*kernel
}

// Load checks the signatures of src's Go kernels.
func (d *Device) Load(src driver.Source) (driver.Module, error) {
	if err := d.usable(); err != nil {
		return nil, err
	}
	m := &module{kernels: map[string]*kernel{}}
	for _, name := range slices.Sorted(maps.Keys(src.Go)) {
		fn := reflect.ValueOf(src.Go[name])
		if err := checkSignature(fn); err != nil {
			return nil, fmt.Errorf("%w: Go kernel %q: %w: %w", driver.ErrCompile, name, driver.ErrInvalid, err)
		}
		if !fn.IsNil() { // a nil function only declares the parameters, for other devices
			m.kernels[name] = &kernel{dev: d, name: name, fn: fn}
		}
	}
	if len(m.kernels) == 0 {
		return nil, fmt.Errorf("%w: the cpu device runs Go kernels, and the source has none", errors.ErrUnsupported)
	}
	return m, nil
}

func (m *module) Names() []string { return slices.Sorted(maps.Keys(m.kernels)) }

func (m *module) Function(name string) (driver.Function, error) {
	k, ok := m.kernels[name]
	if !ok {
		return nil, driver.ErrNotFound
	}
	return k, nil
}

func (*module) Global(name string) (*driver.Memory, error) {
	return nil, fmt.Errorf("%w: global %q: a module of Go kernels has no variables", errors.ErrUnsupported, name)
}

func (*module) Unload() error { return nil }
