package shader

import (
	"fmt"
	"reflect"

	"github.com/gogpu/naga/ir"
)

// A shape is as much of a WGSL type as a Go type is checked against.
type shape struct {
	name string
	size int
	// kind is the Go kind of every number inside, or Invalid if they differ.
	kind   reflect.Kind
	layout *layout
}

var scalarShapes = map[ir.ScalarType]shape{
	{Kind: ir.ScalarFloat, Width: 4}: {"f32", 4, reflect.Float32, nil},
	{Kind: ir.ScalarSint, Width: 4}:  {"i32", 4, reflect.Int32, nil},
	{Kind: ir.ScalarUint, Width: 4}:  {"u32", 4, reflect.Uint32, nil},
}

func shapeOf(m *ir.Module, h ir.TypeHandle) shape {
	size := int(ir.TypeSize(m, h))
	switch t := m.Types[h].Inner.(type) {
	case ir.ScalarType:
		if s, ok := scalarShapes[t]; ok {
			s.layout = &layout{module: m, of: h}
			return s
		}
	case ir.AtomicType:
		s := scalarShapes[t.Scalar]
		return shape{"atomic<" + s.name + ">", size, s.kind, &layout{module: m, of: h}}
	case ir.VectorType:
		s := scalarShapes[t.Scalar]
		return shape{fmt.Sprintf("vec%d<%s>", t.Size, s.name), size, s.kind, &layout{module: m, of: h}}
	case ir.MatrixType:
		s := scalarShapes[t.Scalar]
		return shape{fmt.Sprintf("mat%dx%d<%s>", t.Columns, t.Rows, s.name), size, s.kind, &layout{module: m, of: h}}
	case ir.ArrayType:
		s := shapeOf(m, t.Base)
		return shape{"array<" + s.name + ">", size, s.kind, &layout{module: m, of: h}}
	case ir.StructType:
		return shape{m.Types[h].Name, size, commonKind(m, t), &layout{module: m, of: h}}
	}
	return shape{"a type that Go cannot supply", size, reflect.Invalid, &layout{module: m, of: h}}
}

func commonKind(m *ir.Module, t ir.StructType) reflect.Kind {
	kind := reflect.Invalid
	for i, field := range t.Members {
		next := shapeOf(m, field.Type).kind
		if i > 0 && next != kind {
			return reflect.Invalid
		}
		kind = next
	}
	return kind
}

// elementOf is the shape of one element of a storage variable: an array's, with
// its padding, or else the whole variable.
func elementOf(m *ir.Module, h ir.TypeHandle) shape {
	array, ok := m.Types[h].Inner.(ir.ArrayType)
	if !ok {
		return shapeOf(m, h)
	}
	s := shapeOf(m, array.Base)
	s.size = int(array.Stride)
	return s
}

func (s shape) String() string {
	if s.size == 4 {
		return s.name
	}
	return fmt.Sprintf("%s (%d bytes)", s.name, s.size)
}

// takesValue reports whether a value of type t can stand for s.
func (s shape) takesValue(t reflect.Type) bool {
	if int(t.Size()) != s.size {
		return false
	}
	if t.Kind() != reflect.Struct && t.Kind() != reflect.Array {
		return t.Kind() == s.kind
	}
	return s.layout.matches(t)
}

// mismatch describes a type that s does not take.
func (s shape) mismatch(t reflect.Type) string {
	if int(t.Size()) == s.size && s.size > 4 {
		return fmt.Sprintf("%v, whose floats, integers and padding are not at the same offsets", t)
	}
	return fmt.Sprintf("%v (%d bytes)", t, t.Size())
}

// takesElements reports whether a buffer of t can hold values of s. Plain
// numbers can also spell out a vector, matrix or struct made only of them.
func (s shape) takesElements(t reflect.Type) bool {
	return s.takesValue(t) || t.Kind() == s.kind
}
