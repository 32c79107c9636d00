package shader

import (
	"errors"
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// BindingLimits is what a device demands of a storage binding.
type BindingLimits struct {
	Alignment int
	MaxBytes  int
}

// Args are checked arguments, laid out as the kernel takes them.
type Args struct {
	// Buffers has one span for each of Kernel.Storage. That of a null pointer has no
	// memory, and the length of the placeholder that must stand for it.
	Buffers []driver.Span
	// Uniform is the content of Kernel.Uniform.
	Uniform []byte
}

// Bind gives the buffers among args to the storage variables in binding order,
// and the scalars to the members of the uniform in their order.
func (k *Kernel) Bind(args []driver.Arg, limits BindingLimits) (Args, error) {
	if err := k.checkCounts(args); err != nil {
		return Args{}, err
	}
	bound := Args{Buffers: make([]driver.Span, 0, len(k.Storage))}
	if k.Uniform != nil {
		bound.Uniform = make([]byte, k.Uniform.size)
	}
	scalars := 0
	for i, arg := range args {
		var err error
		switch {
		case arg.Signal:
			err = fmt.Errorf("%w: a WGSL kernel cannot take a signal", errors.ErrUnsupported)
		case arg.Null:
			bound.Buffers = append(bound.Buffers, driver.Span{Len: max(k.Storage[len(bound.Buffers)].minBytes, 4)})
		case arg.IsBuffer():
			err = k.Storage[len(bound.Buffers)].check(arg, limits)
			if err == nil {
				err = k.checkAliasing(args[:i], arg.Span, len(bound.Buffers))
			}
			bound.Buffers = append(bound.Buffers, arg.Span)
		default:
			err = k.Uniform.members[scalars].store(bound.Uniform, arg)
			scalars++
		}
		if err != nil {
			return Args{}, fmt.Errorf("kernel %s: argument %d: %w", k.Name, i, err)
		}
	}
	return bound, nil
}

func (k *Kernel) checkCounts(args []driver.Arg) error {
	var buffers, members int
	for _, arg := range args {
		if arg.IsBuffer() {
			buffers++
		}
	}
	if k.Uniform != nil {
		members = len(k.Uniform.members)
	}
	if scalars := len(args) - buffers; buffers != len(k.Storage) || scalars != members {
		return fmt.Errorf("%w: kernel %s takes %d buffer and %d scalar arguments, got %d and %d",
			driver.ErrInvalid, k.Name, len(k.Storage), members, buffers, scalars)
	}
	return nil
}

// checkAliasing refuses a span for k.Storage[slot] that overlaps an earlier
// argument, unless both variables are read-only.
func (k *Kernel) checkAliasing(earlier []driver.Arg, span driver.Span, slot int) error {
	other := 0
	for i, arg := range earlier {
		if !arg.IsBuffer() {
			continue
		}
		if (k.Storage[slot].Writable || k.Storage[other].Writable) && span.Overlaps(arg.Span) {
			return fmt.Errorf("%w: it overlaps argument %d, which WebGPU allows only if both %s and %s are var<storage, read>",
				driver.ErrInvalid, i, k.Storage[other].name, k.Storage[slot].name)
		}
		other++
	}
	return nil
}

func (s *Storage) check(arg driver.Arg, limits BindingLimits) error {
	span := arg.Span
	switch {
	case !s.element.takesElements(arg.Type):
		return fmt.Errorf("%w: %s holds %v, got a buffer of %s", driver.ErrInvalid, s.name, s.element, s.element.mismatch(arg.Type))
	case arg.ReadOnly && s.written:
		return fmt.Errorf("%w: the buffer is marked read-only, but the kernel writes %s", driver.ErrInvalid, s.name)
	case span.Len == 0:
		return fmt.Errorf("%w: WebGPU cannot bind an empty buffer to %s", errors.ErrUnsupported, s.name)
	case span.Len < s.minBytes:
		return fmt.Errorf("%w: %s needs at least %d bytes, got %d", driver.ErrInvalid, s.name, s.minBytes, span.Len)
	case span.Off%limits.Alignment != 0:
		return fmt.Errorf("%w: the view for %s starts at byte %d, and this device binds storage at an alignment of %d bytes",
			errors.ErrUnsupported, s.name, span.Off, limits.Alignment)
	case span.Len > limits.MaxBytes:
		return fmt.Errorf("%w: the buffer for %s has %d bytes, and this device binds at most %d; pass a view",
			errors.ErrUnsupported, s.name, span.Len, limits.MaxBytes)
	}
	return nil
}

func (m *member) store(uniform []byte, arg driver.Arg) error {
	if !m.takesValue(arg.Type) {
		return fmt.Errorf("%w: %s is %v, got %s", driver.ErrInvalid, m.name, m.shape, m.mismatch(arg.Type))
	}
	copy(uniform[m.offset:], arg.Scalar)
	return nil
}
