package shader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gogpu/naga/ir"
)

// A Storage is a var<storage>, which takes one buffer argument.
type Storage struct {
	Binding uint32
	// Writable says that it is declared read_write.
	Writable bool

	name     string
	written  bool
	element  shape
	minBytes int
}

// A Uniform is the var<uniform> that takes the scalar arguments.
type Uniform struct {
	Binding uint32

	size    int
	members []member
}

type member struct {
	name   string
	offset int
	shape
}

// describe reflects on a module that holds one entry point and only what it uses.
func describe(m *ir.Module) (*Kernel, error) {
	entry := &m.EntryPoints[0]
	k := &Kernel{Name: entry.Name}
	for i, n := range entry.Workgroup {
		k.Workgroup[i] = int(n)
	}
	written, err := writtenGlobals(m)
	if err != nil {
		return nil, err
	}
	for i, v := range m.GlobalVariables {
		switch v.Space {
		case ir.SpacePrivate:
			continue
		case ir.SpaceWorkGroup:
			k.WorkgroupBytes += int(ir.TypeSize(m, v.Type))
			continue
		}
		if err := checkBinding(v); err != nil {
			return nil, err
		}
		writable := v.Space == ir.SpaceStorage && v.Access == ir.StorageReadWrite
		switch {
		case written[ir.GlobalVariableHandle(i)] && !writable:
			return nil, fmt.Errorf("it writes to %s, which is read-only", v.Name)
		case v.Space == ir.SpaceStorage:
			k.Storage = append(k.Storage, Storage{
				Binding:  v.Binding.Binding,
				Writable: writable,
				name:     v.Name,
				written:  written[ir.GlobalVariableHandle(i)],
				element:  elementOf(m, v.Type),
				minBytes: int(ir.TypeSize(m, v.Type)),
			})
		case k.Uniform != nil:
			return nil, fmt.Errorf("%w: %s is a second var<uniform>; put all scalars in one struct", errors.ErrUnsupported, v.Name)
		default:
			k.Uniform = describeUniform(m, v)
		}
	}
	slices.SortFunc(k.Storage, func(a, b Storage) int { return cmp.Compare(a.Binding, b.Binding) })
	return k, nil
}

// checkBinding refuses a variable that no argument can reach.
func checkBinding(v ir.GlobalVariable) error {
	switch {
	case v.Space != ir.SpaceStorage && v.Space != ir.SpaceUniform:
		return fmt.Errorf("%w: %s is neither var<storage> nor var<uniform>", errors.ErrUnsupported, v.Name)
	case v.Binding == nil:
		return fmt.Errorf("%s needs @group and @binding", v.Name)
	case v.Binding.Group != 0:
		return fmt.Errorf("%w: %s is in @group(%d), and arguments bind to @group(0)", errors.ErrUnsupported, v.Name, v.Binding.Group)
	}
	return nil
}

func describeUniform(m *ir.Module, v ir.GlobalVariable) *Uniform {
	u := &Uniform{Binding: v.Binding.Binding, size: int(ir.TypeSize(m, v.Type))}
	fields, ok := m.Types[v.Type].Inner.(ir.StructType)
	if !ok {
		u.members = []member{{name: v.Name, shape: shapeOf(m, v.Type)}}
		return u
	}
	for _, f := range fields.Members {
		u.members = append(u.members, member{name: v.Name + "." + f.Name, offset: int(f.Offset), shape: shapeOf(m, f.Type)})
	}
	return u
}

// UniformBytes is the size of the kernel's uniform, or 0.
func (k *Kernel) UniformBytes() int {
	if k.Uniform == nil {
		return 0
	}
	return k.Uniform.size
}
