package cpu

import (
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// checkSignature says why fn is not a kernel. It counts parameters as launches
// count arguments: from 0, after the grid.
func checkSignature(fn reflect.Value) error {
	const shape = "a kernel is a func(ops.Grid, ...) with no results"
	if !fn.IsValid() {
		return errors.New("it is nil; " + shape)
	}
	t := fn.Type()
	if t.Kind() != reflect.Func || t.NumOut() > 0 || t.NumIn() == 0 || !isGrid(t.In(0)) {
		return fmt.Errorf("its type is %v; %s", t, shape)
	}
	if t.IsVariadic() {
		return errors.New("it is variadic; take a buffer as a slice")
	}
	for i := range t.NumIn() - 1 {
		if err := checkParameter(t.In(i + 1)); err != nil {
			return fmt.Errorf("parameter %d after the grid is %v: %w", i, t.In(i+1), err)
		}
	}
	return nil
}

func isGrid(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && reflect.TypeFor[driver.Grid]().ConvertibleTo(t)
}

// signalType is how a kernel takes a signal.
var signalType = reflect.TypeFor[*atomic.Uint64]()

func checkParameter(t reflect.Type) error {
	if t == signalType {
		return nil
	}
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if err := checkPlain(t); err != nil {
		return err
	}
	if t.Size() == 0 {
		return fmt.Errorf("%v has no size; use a type that holds data", t)
	}
	return nil
}

// checkPlain says why a GPU could not take the bytes of a t.
func checkPlain(t reflect.Type) error {
	switch t.Kind() {
	case reflect.Int:
		return errors.New("the size of int varies; use int32 or int64")
	case reflect.Uint, reflect.Uintptr:
		return fmt.Errorf("the size of %v varies; use uint32 or uint64", t.Kind())
	case reflect.String:
		return errors.New("a string is Go memory; use a []byte parameter and pass a buffer")
	case reflect.Pointer, reflect.UnsafePointer, reflect.Slice:
		return fmt.Errorf("%v points to Go memory; use a slice parameter of its own and pass a buffer", t)
	case reflect.Map, reflect.Chan, reflect.Func, reflect.Interface:
		return fmt.Errorf("%v holds Go pointers; use fixed-size numbers, or structs or slices of them", t)
	case reflect.Array:
		return checkPlain(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if err := checkPlain(field.Type); err != nil {
				return fmt.Errorf("field %s: %w", field.Name, err)
			}
		}
	}
	return nil
}

// sameLayout reports whether the bytes of an a mean the same as a b. It ignores
// the names of types and fields.
func sameLayout(a, b reflect.Type) bool {
	if a == b {
		return true
	}
	if a.Kind() != b.Kind() || a.Size() != b.Size() {
		return false
	}
	switch a.Kind() {
	case reflect.Array:
		return sameLayout(a.Elem(), b.Elem())
	case reflect.Struct:
		if a.NumField() != b.NumField() {
			return false
		}
		for i := range a.NumField() {
			if !sameLayout(a.Field(i).Type, b.Field(i).Type) {
				return false
			}
		}
	}
	return true
}
