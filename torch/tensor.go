package torch

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/ops"
)

// Element is the types of element that a tensor can have. Each stands for PyTorch's dtype of
// the same name.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 |
		ops.Float16 | ops.BFloat16 | float32 | float64 | complex64 | complex128
}

// A Tensor is an argument of [Model.Forward]: a buffer, a shape, and whether the model reads
// or writes it. Its elements lie by row with no gaps, from the start of the buffer, which may
// be longer than the shape needs.
type Tensor struct {
	layout   layout
	isOutput bool
	access   ops.Access // of the elements that the shape covers
	bytes    int
	err      error
}

// In makes an input of the model. With no shape it is a scalar.
func In[T Element](buffer ops.Readable[T], shape ...int) Tensor {
	return newTensor[T](buffer, shape, false)
}

// Out makes an output of the model, which must come out with this shape and type.
func Out[T Element](buffer ops.Writable[T], shape ...int) Tensor {
	return newTensor[T](buffer, shape, true)
}

func newTensor[T Element](memory ops.Memory, shape []int, isOutput bool) Tensor {
	t := Tensor{layout: layout{dtypeOf[T](), slices.Clone(shape)}, isOutput: isOutput}
	buffer := resource.Access(ops.In(memory)).Buffer()
	if t.err = buffer.Exists(); t.err != nil {
		return t
	}
	count, err := countElements(shape, buffer.Len())
	if err != nil {
		t.err = err
		return t
	}
	// The device learns how long a session takes by the size of what it declares.
	used := (*ops.Buffer[T])(buffer.Range(0, count))
	t.access, t.bytes = ops.In(used), count*int(unsafe.Sizeof(*new(T)))
	if isOutput {
		t.access = ops.Out(used)
	}
	return t
}

func countElements(shape []int, limit int) (int, error) {
	if slices.ContainsFunc(shape, func(size int) bool { return size < 0 }) {
		return 0, invalid("a size is negative")
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	count := 1
	for _, size := range shape {
		if size > limit/count { // dividing, where a product could overflow
			count = limit + 1
			break
		}
		count *= size
	}
	if count > limit {
		return 0, invalid("the buffer has only %d elements", limit)
	}
	return count, nil
}

func (t *Tensor) buffer() *resource.Buffer { return resource.Access(t.access).Buffer() }

// hostBytes is the tensor's memory on the cpu device.
func (t *Tensor) hostBytes(s *ops.Session) ([]byte, error) {
	return ops.Elements(s, (*ops.Buffer[byte])(t.buffer()))
}

// deviceRange is the tensor's memory on a GPU.
func (t *Tensor) deviceRange(s *ops.Session) (deviceRange, error) {
	address, err := s.Pointer(t.access, t.bytes)
	return deviceRange{address, t.bytes}, err
}

// eachTensor finds the memory of each tensor.
func eachTensor[M any](s *ops.Session, tensors []Tensor, find func(*Tensor, *ops.Session) (M, error)) (memory []M, err error) {
	memory = make([]M, len(tensors))
	for i := range tensors {
		if memory[i], err = find(&tensors[i], s); err != nil {
			return nil, err
		}
	}
	return memory, nil
}

// A layout is a tensor's dtype, by PyTorch's name, and shape.
type layout struct {
	dtype string
	shape []int
}

func (l layout) String() string { return fmt.Sprint(l.dtype, l.shape) }

// strides are those of elements that lie by row with no gaps.
func (l layout) strides() []int {
	strides, next := make([]int, len(l.shape)), 1
	for axis, size := range slices.Backward(l.shape) {
		strides[axis] = next
		next *= max(size, 1)
	}
	return strides
}

var dtypes = []string{
	"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
	"float16", "bfloat16", "float32", "float64", "complex64", "complex128",
}

func dtypeOf[T Element]() string {
	switch any(*new(T)).(type) {
	case ops.Float16:
		return "float16"
	case ops.BFloat16:
		return "bfloat16"
	default:
		return reflect.TypeFor[T]().Name()
	}
}
