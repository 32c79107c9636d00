package batch

import (
	"reflect"
)

// detacher returns a function that replaces the slices in a result with copies, or nil if
// the type has none. The natural answer is a row of the worker's output, and without a
// copy the next batch would overwrite that row with another caller's result.
func detacher[Out any]() func(Out) Out {
	if !holdsSlice(reflect.TypeFor[Out]()) {
		return nil
	}
	return func(out Out) Out {
		copySlices(reflect.ValueOf(&out).Elem())
		return out
	}
}

func holdsSlice(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Slice:
		return true
	case reflect.Array:
		return holdsSlice(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if holdsSlice(t.Field(i).Type) {
				return true
			}
		}
	}
	return false
}

// copySlices works in place, on an addressable value.
func copySlices(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			copySlices(v.Field(i))
		}
		return
	case reflect.Slice:
		if v.IsNil() {
			return
		}
		v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem() // settable, even if unexported
		own := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(own, v)
		v.Set(own)
	case reflect.Array:
	default:
		return
	}
	if holdsSlice(v.Type().Elem()) {
		for i := range v.Len() {
			copySlices(v.Index(i))
		}
	}
}
