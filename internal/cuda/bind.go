package cuda

import (
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
)

const wordBytes = 8

// A launch never changes after Bind, unless it is reused.
type launch struct {
	fn *function
	// words is the arguments' values, each in whole words. They usually follow the launch in its allocation.
	words           unsafe.Pointer
	blocks, threads [3]uint32
	sharedBytes     uint32
	reused          bool
}

// newLaunch takes little more memory than the words need, as garbage is what limits fresh ops.
func newLaunch(words int) *launch {
	switch {
	case words <= 2:
		return launchWith[[2]uintptr]()
	case words <= 4:
		return launchWith[[4]uintptr]()
	case words <= 8:
		return launchWith[[8]uintptr]()
	case words <= 16:
		return launchWith[[16]uintptr]()
	}
	return &launch{words: unsafe.Pointer(&make([]uintptr, words)[0])}
}

func launchWith[Words any]() *launch {
	both := new(struct {
		launch
		inline Words
	})
	both.words = unsafe.Pointer(&both.inline)
	return &both.launch
}

// A paramsBuffer holds one launch at a time in the form that the driver reads.
type paramsBuffer struct {
	params cu.KernelParams
	args   []unsafe.Pointer
	config *cu.LaunchConfig // made for the first launch with attributes
}

func (b *paramsBuffer) of(l *launch) *cu.KernelParams {
	b.args = b.args[:0]
	off := 0
	for _, p := range l.fn.params {
		b.args = append(b.args, unsafe.Add(l.words, off))
		off += wordBytes * wordsFor(p.Size)
	}
	b.params = cu.KernelParams{Function: l.fn.handle, Blocks: l.blocks, Threads: l.threads, SharedBytes: l.sharedBytes}
	if len(b.args) > 0 {
		b.params.Args = unsafe.Pointer(&b.args[0])
	}
	return &b.params
}

func (f *function) Bind(grid driver.Grid, args []driver.Arg) (driver.Launch, error) {
	if len(args) != len(f.params) {
		return nil, fmt.Errorf("%w: %s takes %d arguments, not %d%s", driver.ErrInvalid, f.name, len(f.params), len(args), f.tritonHint(len(args)))
	}
	size := 0
	for i, p := range f.params {
		if !fits(&args[i], p) {
			return nil, fmt.Errorf("%w: argument %d of %s is %s; pass %s", driver.ErrInvalid, i, f.name, describeArg(&args[i]), describeParam(p))
		}
		if err := f.declared[i].check(&args[i]); err != nil {
			return nil, fmt.Errorf("%w: argument %d of %s is %s, but %w", driver.ErrInvalid, i, f.name, describeArg(&args[i]), err)
		}
		size += wordsFor(p.Size)
	}

	l := newLaunch(size)
	l.fn, l.sharedBytes = f, uint32(grid.SharedBytes)
	for axis := range 3 {
		l.blocks[axis], l.threads[axis] = uint32(grid.Blocks[axis]), uint32(grid.Threads[axis])
	}
	marshal(unsafe.Slice((*uintptr)(l.words), size), args)
	return l, nil
}

// tritonHint explains a count that is short by the pointers that Triton adds. Its kernels
// all demand one size of block.
func (f *function) tritonHint(given int) string {
	missing := f.params[min(given, len(f.params)):]
	notPointer := func(p image.Param) bool { return !fits(&driver.Arg{Null: true}, p) }
	if f.limits.ExactThreads[0] == 0 || len(missing) == 0 || len(missing) > 2 || slices.ContainsFunc(missing, notPointer) {
		return ""
	}
	return "; if it is from Triton, which adds two hidden pointers after a kernel's own parameters " +
		"(one in some older versions), pass ops.Null for each"
}

func wordsFor(bytes int) int { return max(1, (bytes+wordBytes-1)/wordBytes) }

func marshal(words []uintptr, args []driver.Arg) {
	next := 0
	for i := range args {
		arg, value := &args[i], unsafe.Pointer(&words[next])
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
	switch {
	case arg.Null:
		return "Null"
	case arg.Signal:
		return "a signal"
	case arg.IsBuffer():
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
