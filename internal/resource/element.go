package resource

import (
	"fmt"
	"math/bits"
	"reflect"
	"sync"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// An Element is a type that can cross to a device, or the reason it cannot.
type Element struct {
	typ   reflect.Type
	size  int
	align int // on a device
	err   error
}

var elements sync.Map // reflect.Type to *Element

// Type is the Go type.
func (e *Element) Type() reflect.Type { return e.typ }

// ElementOf checks T.
func ElementOf[T any]() *Element { return elementOf(reflect.TypeFor[T]()) }

func elementOf(t reflect.Type) *Element {
	if known, ok := elements.Load(t); ok {
		return known.(*Element)
	}
	e := &Element{typ: t, size: int(t.Size()), align: int(deviceAlign(t))}
	if problem := problemWith(t); problem != "" {
		e.err = fmt.Errorf("%w: type %s %s", driver.ErrInvalid, t, problem)
	} else if e.size == 0 {
		e.err = fmt.Errorf("%w: type %s has no size", driver.ErrInvalid, t)
	}
	elements.Store(t, e)
	return e
}

// widestLoad is the most bytes that a kernel moves in one instruction, which faults unless they are aligned.
const widestLoad = 16

// deviceAlign is the alignment that a kernel may assume of t. Go aligns [4]float32 as one float32,
// but in CUDA it stands for float4, and so may any type whose size is a power of two.
func deviceAlign(t reflect.Type) uintptr {
	size, align := t.Size(), uintptr(t.Align())
	switch {
	case bits.OnesCount(uint(size)) == 1:
		return min(size, widestLoad)
	case t.Kind() == reflect.Array:
		return deviceAlign(t.Elem())
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			// A field that would be misaligned in some element is a plain array, not a vector.
			if wide := deviceAlign(field.Type); field.Offset%wide == 0 && size%wide == 0 {
				align = max(align, wide)
			}
		}
	}
	return align
}

// checkAligned refuses an address at which a kernel could not load the type.
func (e *Element) checkAligned(addr uintptr) error {
	if past := int(addr % uintptr(e.align)); past != 0 {
		return fmt.Errorf("%w: the memory is not aligned to the %d bytes that a kernel needs for %s; it starts %d past a multiple",
			driver.ErrInvalid, e.align, e.typ, past)
	}
	return nil
}

func problemWith(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int:
		return "has no fixed size; use int32 or int64"
	case reflect.Uint:
		return "has no fixed size; use uint32 or uint64"
	case reflect.String:
		return "holds a Go pointer; upload its bytes to a Buffer[byte]"
	case reflect.Slice:
		return "holds a Go pointer; upload the elements to a Buffer and pass that"
	case reflect.Pointer, reflect.UnsafePointer, reflect.Map, reflect.Chan, reflect.Func, reflect.Interface:
		return "holds a Go pointer, which a device cannot follow; pass a value or a Buffer"
	case reflect.Array:
		if problem := problemWith(t.Elem()); problem != "" {
			return fmt.Sprintf("has elements of type %s, which %s", t.Elem(), problem)
		}
	case reflect.Struct:
		for field := range t.Fields() {
			if problem := problemWith(field.Type); problem != "" {
				return fmt.Sprintf("has a field %s of type %s, which %s", field.Name, field.Type, problem)
			}
		}
	}
	return ""
}

// BytesOf views elements that hold no pointer as bytes.
func BytesOf[T any](s []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(element)))
}

// SliceOf undoes BytesOf.
func SliceOf[T any](b []byte) []T {
	var element T
	if len(b) == 0 {
		return []T{}
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(element)))
}

// ScalarArg copies a checked value's bytes.
func ScalarArg(value any) (driver.Arg, error) {
	arg, _, err := AppendScalar(nil, value)
	return arg, err
}

// AppendScalar is ScalarArg that copies to the end of room.
func AppendScalar(room []byte, value any) (driver.Arg, []byte, error) {
	t := reflect.TypeOf(value)
	if t == nil {
		return driver.Arg{}, room, fmt.Errorf("%w: nil; pass a Buffer, or ops.Null for a null pointer", driver.ErrInvalid)
	}
	if kind := t.Kind(); kind > reflect.Complex128 || kind == reflect.Int || kind == reflect.Uint {
		if err := elementOf(t).err; err != nil {
			return driver.Arg{}, room, err
		}
	}
	// An interface holds a value that has no pointers by its address.
	address := (*struct{ typ, address unsafe.Pointer })(unsafe.Pointer(&value)).address
	start := len(room)
	room = append(room, unsafe.Slice((*byte)(address), t.Size())...)
	return driver.Arg{Type: t, Scalar: room[start:len(room):len(room)]}, room, nil
}

// IsNilPointer finds a value on which a promoted method would panic.
func IsNilPointer(value any) bool {
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && v.IsNil()
}
