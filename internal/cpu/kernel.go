package cpu

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// limits are CUDA's, so that a grid that is too large for a GPU fails here too.
var limits = driver.Limits{
	Blocks:          [3]int{math.MaxInt32, 65535, 65535},
	Threads:         [3]int{1024, 1024, 64},
	ThreadsPerBlock: 1024,
	SharedBytes:     227 << 10,
}

// A kernel is a Go function that checkSignature accepts.
type kernel struct {
	dev  *Device
	name string
	fn   reflect.Value
}

// A launch is a call with its arguments built, the grid first.
type launch struct {
	kernel *kernel
	args   []reflect.Value
}

func (*kernel) Limits() driver.Limits { return limits }

func (*kernel) Occupancy(sharedBytes int) (driver.Occupancy, error) {
	if sharedBytes < 0 || sharedBytes > limits.SharedBytes {
		return driver.Occupancy{}, fmt.Errorf("%w: %d shared bytes is outside 0 to %d",
			driver.ErrInvalid, sharedBytes, limits.SharedBytes)
	}
	// A launch is one call whatever its shape, so any usual shape will do.
	return driver.Occupancy{ThreadsPerBlock: 256, Blocks: runtime.NumCPU()}, nil
}

func (k *kernel) Bind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	t := k.fn.Type()
	if want := t.NumIn() - 1; len(args) != want {
		return nil, fmt.Errorf("%w: kernel %q takes %d arguments, got %d", driver.ErrInvalid, k.name, want, len(args))
	}
	values := make([]reflect.Value, t.NumIn())
	values[0] = reflect.ValueOf(grid).Convert(t.In(0))
	for i, arg := range args {
		value, err := bindArg(t.In(i+1), arg)
		if err != nil {
			return nil, fmt.Errorf("%w: kernel %q: argument %d %w", driver.ErrInvalid, k.name, i, err)
		}
		values[i+1] = value
	}
	return &launch{kernel: k, args: values}, nil
}

func bindArg(param reflect.Type, arg driver.Arg) (reflect.Value, error) {
	wantBuffer := param.Kind() == reflect.Slice
	want := param
	if wantBuffer {
		want = param.Elem()
	}
	switch {
	case wantBuffer && arg.IsBuffer() && arg.Type == want:
		return bindBuffer(param, arg.Span)
	case !wantBuffer && !arg.IsBuffer() && sameLayout(arg.Type, want):
		value := reflect.New(param)
		copy(unsafe.Slice((*byte)(value.UnsafePointer()), param.Size()), arg.Scalar)
		return value.Elem(), nil
	}
	return reflect.Value{}, fmt.Errorf("is %s, want %s", describeArg(arg.Type, arg.IsBuffer()), describeArg(want, wantBuffer))
}

func bindBuffer(param reflect.Type, span driver.Span) (reflect.Value, error) {
	elem := param.Elem()
	size := int(elem.Size())
	switch {
	case span.Len == 0:
		return reflect.Zero(param), nil
	case span.Off%elem.Align() != 0 || span.Len%size != 0:
		return reflect.Value{}, fmt.Errorf("is %d bytes at offset %d, which is not whole, aligned elements of %v", span.Len, span.Off, elem)
	}
	return reflect.SliceAt(elem, unsafe.Pointer(&span.Bytes()[0]), span.Len/size).Convert(param), nil
}

func describeArg(t reflect.Type, buffer bool) string {
	if buffer {
		return fmt.Sprintf("a buffer of %v", t)
	}
	return fmt.Sprintf("a scalar %v", t)
}
