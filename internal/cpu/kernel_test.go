package cpu

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/driver"
)

type (
	pair struct {
		a int16
		b [2]float64
	}
	celsius float32
	floats  []float32
)

func scalar[T any](v T) driver.Arg {
	return driver.Arg{Type: reflect.TypeFor[T](), Scalar: unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v))}
}

func buffer[T any](span driver.Span) driver.Arg {
	return driver.Arg{Type: reflect.TypeFor[T](), Span: span}
}

func TestKernelGetsItsGridAndArguments(t *testing.T) {
	r := open(t, driver.Config{})
	s, m := r.stream(nil), r.alloc(16)
	shape := driver.Grid{Blocks: [3]int{1, 2, 3}, Threads: [3]int{4, 5, 6}, SharedBytes: 7}
	type twin struct {
		X int16
		Y [2]float64
	}
	l, err := r.kernel(func(g grid, step celsius, out floats, p pair, on bool, empty []pair) {
		if g != grid(shape) || p != (pair{-3, [2]float64{4, 5}}) || !on || len(empty) != 0 || cap(out) != 2 {
			t.Errorf("got %v, %v, %v, %v and room for %d", g, p, on, empty, cap(out))
		}
		for i := range out {
			out[i] += float32(step)
		}
	}).Bind(shape, []driver.Arg{
		scalar(float32(1.5)), buffer[float32](m.Whole().Sub(4, 8)),
		scalar(twin{-3, [2]float64{4, 5}}), scalar(true), buffer[pair](driver.Span{}),
	})
	r.ok(err, s.Fill(m.Whole(), []byte{0}), s.Launch(l), s.Launch(l), s.Sync())
	if got := *(*[4]float32)(unsafe.Pointer(&m.Bytes[0])); got != [4]float32{0, 3, 3, 0} {
		t.Errorf("got %v", got)
	}
}

func TestLoadRefusesWhatIsNotAKernel(t *testing.T) {
	r := open(t, driver.Config{})
	for _, c := range []struct {
		fn   any
		says string
	}{
		{nil, "nil"},
		{42, "its type is int"},
		{func() {}, "func(ops.Grid"},
		{func(int32) {}, "func(ops.Grid"},
		{func(any) {}, "func(ops.Grid"},
		{func(*grid) {}, "func(ops.Grid"},
		{func(grid) error { return nil }, "no results"},
		{func(grid, ...float32) {}, "variadic"},
		{func(grid, int32, int) {}, "parameter 1 after the grid is int: the size of int varies; use int32"},
		{func(grid, []uint) {}, "use uint32"},
		{func(grid, uintptr) {}, "use uint32"},
		{func(grid, string) {}, "[]byte"},
		{func(grid, *float32) {}, "pass a buffer"},
		{func(grid, [][]byte) {}, "pass a buffer"},
		{func(grid, any) {}, "fixed-size"},
		{func(grid, map[int32]int32) {}, "fixed-size"},
		{func(grid, struct{ N [2]int }) {}, "field N"},
		{func(grid, []struct{}) {}, "no size"},
	} {
		_, err := r.dev.Load(driver.Source{Go: map[string]any{"fine": func(grid) {}, "odd": c.fn}})
		r.fails(err, driver.ErrCompile, `"odd"`, c.says)
		r.fails(err, driver.ErrInvalid)
	}
	r.fails(errorOf(r.dev.Load(driver.Source{PTX: ".version 8.0"})), errors.ErrUnsupported)
}

func TestBindRefusesMismatches(t *testing.T) {
	r := open(t, driver.Config{})
	all := r.alloc(16).Whole()
	f := r.kernel(func(grid, float32, []int32, pair) {})
	good := []driver.Arg{scalar(float32(0)), buffer[int32](all), scalar(pair{})}
	r.ok(errorOf(f.Bind(oneThread, good)))
	r.fails(errorOf(f.Bind(oneThread, good[:2])), driver.ErrInvalid, "takes 3 arguments, got 2")
	for _, c := range []struct {
		index int
		arg   driver.Arg
		says  string
	}{
		{0, scalar(0.0), "argument 0 is a scalar float64, want a scalar float32"},
		{0, scalar(int32(0)), "argument 0 is a scalar int32"},
		{0, buffer[float32](all), "argument 0 is a buffer of float32"},
		{1, scalar(int32(0)), "argument 1 is a scalar int32, want a buffer of int32"},
		{1, buffer[uint32](all), "argument 1 is a buffer of uint32"},
		{1, buffer[int32](all.Sub(1, 4)), "argument 1 is 4 bytes at offset 1"},
		{1, buffer[int32](all.Sub(0, 6)), "argument 1 is 6 bytes"},
		{2, scalar(struct{ a, b, c int64 }{}), "argument 2"},
		{2, scalar(struct {
			a int16
			b [2]int64
		}{}), "argument 2"},
	} {
		args := slices.Clone(good)
		args[c.index] = c.arg
		r.fails(errorOf(f.Bind(oneThread, args)), driver.ErrInvalid, `"subject"`, c.says)
	}
}

func TestModule(t *testing.T) {
	r := open(t, driver.Config{})
	src := driver.Source{Go: map[string]any{"c": func(grid) {}, "a": func(driver.Grid) {}, "b": func(grid) {}}}
	m, err := r.dev.Load(src)
	r.ok(err)
	clear(src.Go)
	if names := m.Names(); !slices.Equal(names, []string{"a", "b", "c"}) {
		t.Errorf("names are %v", names)
	}
	r.fails(errorOf(m.Function("d")), driver.ErrNotFound)
	r.fails(errorOf(m.Global("a")), errors.ErrUnsupported)

	f, err := m.Function("a")
	r.ok(err)
	most := f.Limits()
	if o, err := f.Occupancy(most.SharedBytes); err != nil || o.Blocks < 1 || o.ThreadsPerBlock < 1 || o.ThreadsPerBlock > most.ThreadsPerBlock {
		t.Errorf("occupancy %+v, %v", o, err)
	}
	r.fails(errorOf(f.Occupancy(most.SharedBytes+1)), driver.ErrInvalid)
	r.ok(m.Unload())
}
