package shader

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

// The variables are declared out of binding order.
const manyParams = `
	struct Pair { a: f32, b: u32 }
	struct Params { n: i32, v: vec4<f32>, pair: Pair }
	@group(0) @binding(5) var<storage, read> pairs: array<Pair>;
	@group(0) @binding(0) var<storage, read_write> out: array<f32>;
	@group(0) @binding(2) var<storage, read> points: array<vec3<f32>>;
	@group(0) @binding(1) var<uniform> p: Params;
` + entry + "{ out[p.n] = pairs[0].a + points[0].x; }"

var limits = BindingLimits{Alignment: 16, MaxBytes: 1024}

type pair struct {
	A float32
	B uint32
}

func scalar[T any](fill byte) driver.Arg {
	t := reflect.TypeFor[T]()
	return driver.Arg{Type: t, Scalar: bytes.Repeat([]byte{fill}, int(t.Size()))}
}

func buffer[T any](m *driver.Memory, off, n int) driver.Arg {
	return driver.Arg{Type: reflect.TypeFor[T](), Span: m.Whole().Sub(off, n)}
}

func readOnly(a driver.Arg) driver.Arg {
	a.ReadOnly = true
	return a
}

// goodArgs are views of m. The two that are only read overlap.
func goodArgs(m *driver.Memory) []driver.Arg {
	return []driver.Arg{
		scalar[int32](1), buffer[float32](m, 0, 64), scalar[[4]float32](2),
		readOnly(buffer[[4]float32](m, 64, 64)), buffer[pair](m, 96, 64), scalar[pair](3),
	}
}

func TestBindLaysOutArguments(t *testing.T) {
	args := goodArgs(&driver.Memory{Size: 4096})
	got, err := compileOne(t, manyParams).Bind(args, limits)
	if err != nil {
		t.Fatal(err)
	}
	want := Args{
		Buffers: []driver.Span{args[1].Span, args[3].Span, args[4].Span},
		Uniform: slices.Concat(args[0].Scalar, make([]byte, 12), args[2].Scalar, args[5].Scalar, make([]byte, 8)),
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBindChecksEachArgument(t *testing.T) {
	k, m := compileOne(t, manyParams), &driver.Memory{Size: 4096}
	for _, c := range []struct {
		index    int
		arg      driver.Arg
		sentinel error
		text     string
	}{
		{3, buffer[float32](m, 64, 64), nil, ""},
		{0, buffer[int32](m, 512, 4), driver.ErrInvalid, "takes 3 buffer and 3 scalar arguments, got 4 and 2"},
		{0, scalar[int](1), driver.ErrInvalid, "argument 0: invalid argument: p.n is i32, got int"},
		{0, scalar[uint32](1), driver.ErrInvalid, "p.n is i32, got uint32"},
		{2, scalar[float32](1), driver.ErrInvalid, "argument 2"},
		{5, scalar[[3]uint32](1), driver.ErrInvalid, "p.pair is Pair (8 bytes)"},
		{1, buffer[int32](m, 0, 64), driver.ErrInvalid, "out holds f32, got a buffer of int32"},
		{3, buffer[[3]float32](m, 64, 48), driver.ErrInvalid, "vec3<f32> (16 bytes)"},
		{4, buffer[float32](m, 96, 64), driver.ErrInvalid, "pairs holds Pair"},
		{1, readOnly(buffer[float32](m, 0, 64)), driver.ErrInvalid, "the kernel writes out"},
		{4, buffer[pair](m, 48, 64), driver.ErrInvalid, "argument 4: invalid argument: it overlaps argument 1"},
		{3, buffer[float32](m, 64, 8), driver.ErrInvalid, "at least 16 bytes"},
		{1, driver.Arg{Type: reflect.TypeFor[float32]()}, errors.ErrUnsupported, "empty"},
		{1, buffer[float32](m, 4, 8), errors.ErrUnsupported, "alignment of 16"},
		{1, buffer[float32](m, 1024, 1028), errors.ErrUnsupported, "at most 1024"},
	} {
		args := goodArgs(m)
		args[c.index] = c.arg
		if _, err := k.Bind(args, limits); c.sentinel != nil {
			testdev.WantError(t, err, c.sentinel, c.text)
		} else if err != nil {
			t.Error(err)
		}
	}
}

func TestReadOnlyMayBindAVariableThatIsNeverWritten(t *testing.T) {
	k := compileOne(t, variables+entry+"{ _ = x[0]; }")
	if _, err := k.Bind([]driver.Arg{readOnly(buffer[float32](&driver.Memory{Size: 4}, 0, 4))}, limits); err != nil {
		t.Error(err)
	}
}

func TestAGoStructMustHaveItsNumbersWhereWGSLDoes(t *testing.T) {
	k := compileOne(t, `struct Item { n: u32, at: vec2f }
		@group(0) @binding(0) var<storage> items: array<Item>;`+entry+"{ _ = items[0].n; }")
	m := &driver.Memory{Size: 16}
	type (
		padded struct {
			N, _ uint32
			At   [2]float32
		}
		namedPadding struct {
			N, Pad int32
			At     complex64
		}
		paddedAtTheEnd struct {
			N  uint32
			At [2]float32
			_  uint32
		}
		swapped struct {
			At [2]float32
			N  [2]uint32
		}
	)
	for _, good := range []driver.Arg{buffer[padded](m, 0, 16), buffer[namedPadding](m, 0, 16), buffer[[16]byte](m, 0, 16)} {
		if _, err := k.Bind([]driver.Arg{good}, limits); err != nil {
			t.Error(err)
		}
	}
	for _, bad := range []driver.Arg{buffer[paddedAtTheEnd](m, 0, 16), buffer[swapped](m, 0, 16), buffer[[4]uint32](m, 0, 16)} {
		testdev.WantError(t, testdev.ErrOf(k.Bind([]driver.Arg{bad}, limits)), driver.ErrInvalid, "items holds Item", "same offsets")
	}
}
