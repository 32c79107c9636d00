package flow

import (
	"math"
	"reflect"
	"slices"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/ops"
)

// A Tensor is a handle to a device buffer with a shape, safe for concurrent use.
// Its elements are dense, and the last dimension varies fastest.
type Tensor[T any] struct {
	buffer *ops.Buffer[T]
	shape  []int
}

// NewTensor gives buffer a shape, which must cover it exactly; no dimensions make
// a scalar. The tensor and buffer are one handle: freeing either frees both.
func NewTensor[T any](buffer *ops.Buffer[T], shape ...int) (*Tensor[T], error) {
	n, err := elementCount(shape)
	switch {
	case err != nil:
		return nil, err
	case buffer.Device() == nil:
		return nil, invalid("nil or unallocated buffer, or a Range out of bounds")
	case n != buffer.Len():
		return nil, invalid("shape %v has %d elements, but the buffer has %d", shape, n, buffer.Len())
	}
	return &Tensor[T]{buffer, slices.Clone(shape)}, nil
}

// Alloc allocates a zeroed tensor on the step's device, for an output or for
// scratch. The handle is freed when the step returns.
func Alloc[T any](c *Call, shape ...int) (*Tensor[T], error) {
	return alloc(c, ops.Alloc[T], shape)
}

// AllocUnzeroed is [Alloc] for a tensor that will be written before it is read.
func AllocUnzeroed[T any](c *Call, shape ...int) (*Tensor[T], error) {
	return alloc(c, ops.AllocUnzeroed[T], shape)
}

func alloc[T any](c *Call, allocate func(*devctx.Device, int) (*ops.Buffer[T], error), shape []int) (*Tensor[T], error) {
	dev, err := c.Device()
	if err != nil {
		return nil, err
	}
	n, err := elementCount(shape)
	if err != nil {
		return nil, err
	}
	buffer, err := allocate(dev, n)
	if err != nil {
		return nil, err
	}
	t := &Tensor[T]{buffer, slices.Clone(shape)}
	if err := c.whileOpen(func() error { c.held = append(c.held, t); return nil }); err != nil {
		t.Free()
		return nil, err
	}
	return t, nil
}

func elementCount(shape []int) (int, error) {
	n := 1
	for _, size := range shape {
		switch {
		case size < 0:
			return 0, invalid("shape %v has a negative dimension", shape)
		case size > 0 && n > math.MaxInt/size:
			return 0, invalid("shape %v has too many elements", shape)
		}
		n *= size
	}
	return n, nil
}

// Buffer is the tensor's memory, for use in ops. It is the same handle.
func (t *Tensor[T]) Buffer() *ops.Buffer[T] {
	if t == nil {
		return nil
	}
	return t.buffer
}

// Shape returns a copy of the dimensions.
func (t *Tensor[T]) Shape() []int {
	if t == nil {
		return nil
	}
	return slices.Clone(t.shape)
}

// Len is the number of elements.
func (t *Tensor[T]) Len() int { return t.Buffer().Len() }

// DType is the type of the elements.
func (t *Tensor[T]) DType() reflect.Type { return reflect.TypeFor[T]() }

// Device is the device that holds the elements.
func (t *Tensor[T]) Device() *devctx.Device { return t.Buffer().Device() }

// Retain returns another handle to the same elements, with its own Free.
func (t *Tensor[T]) Retain() (*Tensor[T], error) {
	buffer, err := t.Buffer().Retain()
	if err != nil {
		return nil, err
	}
	return &Tensor[T]{buffer, t.shape}, nil
}

// Free is like [ops.Buffer.Free].
func (t *Tensor[T]) Free() { t.Buffer().Free() }

// A handle is a *Tensor of any element type.
type handle interface {
	retain() (any, error)
	memory() *resource.Buffer
	Free()
}

func (t *Tensor[T]) retain() (any, error) { return t.Retain() }

func (t *Tensor[T]) memory() *resource.Buffer { return (*resource.Buffer)(t.Buffer()) }

// asHandle passes over a user's type that has the methods only by embedding a tensor.
func asHandle(value any) (handle, bool) {
	h, ok := value.(handle)
	if !ok {
		return nil, false
	}
	t := reflect.TypeOf(value)
	return h, t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[Graph]().PkgPath()
}

// share returns a new handle if value is a tensor, and otherwise value.
func share(value any) (any, error) {
	if h, ok := asHandle(value); ok {
		return h.retain()
	}
	return value, nil
}

// release undoes share.
func release(value any) {
	if h, ok := asHandle(value); ok {
		h.Free()
	}
}
