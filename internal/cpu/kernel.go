package cpu

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/promise"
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
	inputs []input // nil unless the device watches them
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

// With changes nothing: a launch is one call, so all its blocks are there at once.
func (k *kernel) With(driver.Attributes) (driver.Function, error) { return k, nil }

// Run is for a host function, which already has its stream's turn.
func (l *launch) Run() (err error) {
	dev := l.kernel.dev
	if err := dev.lost(); err != nil {
		return err
	}
	returned := false
	defer func() {
		if !returned {
			dev.Fault(fmt.Errorf("kernel %q: %w", l.kernel.name, promise.Panicked(recover())))
			err = dev.lost()
		}
	}()
	l.call()
	returned = true
	return nil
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
	return &launch{kernel: k, args: values, inputs: k.dev.inputsAmong(args)}, nil
}

// untyped is the element of a parameter that takes any buffer, as void* does.
var untyped = reflect.TypeFor[byte]()

func bindArg(param reflect.Type, arg driver.Arg) (reflect.Value, error) {
	wantBuffer, wantSignal := param.Kind() == reflect.Slice, param == signalType
	switch {
	case (wantBuffer || wantSignal) && isNull(arg):
		return reflect.Zero(param), nil
	case wantSignal && arg.Signal:
		return reflect.ValueOf((*atomic.Uint64)(unsafe.Pointer(&arg.Span.Bytes()[0]))), nil
	case wantBuffer && arg.IsBuffer() && !arg.Signal && (arg.Type == param.Elem() || param.Elem() == untyped):
		return bindBuffer(param, arg.Span)
	case !arg.IsBuffer() && sameLayout(arg.Type, param):
		value := reflect.New(param)
		copy(unsafe.Slice((*byte)(value.UnsafePointer()), param.Size()), arg.Scalar)
		return value.Elem(), nil
	}
	return reflect.Value{}, fmt.Errorf("is %s, want %s", describeArg(arg), describeParam(param))
}

// isNull also takes a 64-bit zero, as CUDA does.
func isNull(arg driver.Arg) bool {
	if arg.IsBuffer() {
		return arg.Null
	}
	kind := arg.Type.Kind()
	return (kind == reflect.Uint64 || kind == reflect.Uintptr) && slices.Max(arg.Scalar) == 0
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

func describeArg(arg driver.Arg) string {
	switch {
	case arg.Null:
		return "Null"
	case arg.Signal:
		return describeParam(signalType)
	case arg.IsBuffer():
		return describeParam(reflect.SliceOf(arg.Type))
	}
	return describeParam(arg.Type)
}

func describeParam(t reflect.Type) string {
	switch {
	case t == signalType:
		return "a signal (*atomic.Uint64)"
	case t.Kind() == reflect.Slice:
		return fmt.Sprintf("a buffer of %v", t.Elem())
	}
	return fmt.Sprintf("a scalar %v", t)
}
