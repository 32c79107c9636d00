package cuda

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
)

const wordBytes = 8

// A launch is laid out as the driver reads it, and never changes after Bind.
type launch struct {
	// params.Args points at words: an address for each argument, then the values.
	// The addresses need no tracing, as they point into the same heap object.
	params cu.KernelParams
	fn     *function
	// inline holds the words of up to seven ordinary arguments.
	inline [14]uintptr
}

func (f *function) Bind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	if len(args) != len(f.params) {
		return nil, fmt.Errorf("%w: %s takes %d arguments, not %d", driver.ErrInvalid, f.name, len(f.params), len(args))
	}
	size := len(args)
	for i, p := range f.params {
		if !fits(&args[i], p) {
			return nil, fmt.Errorf("%w: argument %d of %s is %s; pass %s", driver.ErrInvalid, i, f.name, describeArg(&args[i]), describeParam(p))
		}
		size += wordsFor(p.Size)
	}

	l := &launch{fn: f, params: cu.KernelParams{Function: f.handle, SharedBytes: uint32(grid.SharedBytes)}}
	for axis := range 3 {
		l.params.Blocks[axis], l.params.Threads[axis] = uint32(grid.Blocks[axis]), uint32(grid.Threads[axis])
	}
	if len(args) > 0 {
		words := l.inline[:]
		if size > len(words) {
			words = make([]uintptr, size)
		}
		l.params.Args = unsafe.Pointer(&words[0])
		marshal(words, args)
	}
	return l, nil
}

func wordsFor(bytes int) int { return max(1, (bytes+wordBytes-1)/wordBytes) }

func marshal(words []uintptr, args []driver.Arg) {
	next := len(args)
	for i := range args {
		arg, value := &args[i], unsafe.Pointer(&words[next])
		words[i] = uintptr(value)
		if arg.IsBuffer() {
			words[next] = arg.Span.Addr()
		} else {
			copy(unsafe.Slice((*byte)(value), len(arg.Scalar)), arg.Scalar)
		}
		next += wordsFor(len(arg.Scalar))
	}
}

func fits(arg *driver.Arg, p image.Param) bool {
	switch {
	case arg.IsBuffer():
		return p.Size == wordBytes && p.Kind != image.Float
	case len(arg.Scalar) != p.Size:
		return false
	case p.Kind == image.Opaque:
		return true
	case p.Kind == image.Float && p.Size == 2:
		return true // Go has no such float, so it comes as bits
	}
	return kindOf(arg.Type) == p.Kind
}

func kindOf(t reflect.Type) image.Kind {
	switch t.Kind() {
	case reflect.Float32, reflect.Float64:
		return image.Float
	case reflect.Struct, reflect.Array, reflect.Complex64, reflect.Complex128:
		return image.Opaque
	}
	return image.Integer
}

func describeArg(arg *driver.Arg) string {
	if arg.IsBuffer() {
		return fmt.Sprintf("a buffer of %v", arg.Type)
	}
	return fmt.Sprintf("%v (%d bytes)", arg.Type, len(arg.Scalar))
}

func describeParam(p image.Param) string {
	var want string
	switch bits := 8 * p.Size; {
	case p.Kind == image.Float && bits == 16:
		want = "a Float16 or BFloat16"
	case p.Kind == image.Float:
		return fmt.Sprintf("a float%d", bits)
	case p.Kind == image.Integer:
		want = fmt.Sprintf("an int%d or uint%[1]d", bits)
	default:
		want = fmt.Sprintf("a value of %d bytes", p.Size)
	}
	if p.Size == wordBytes {
		return "a buffer, or " + want
	}
	return want
}
