package ops_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func bufferOf[T any](t *testing.T, dev *devctx.Device) *ops.Buffer[T] {
	t.Helper()
	b := testdev.Must(ops.Alloc[T](dev, 8))(t)
	t.Cleanup(b.Free)
	return b
}

func launchOnce(t *testing.T, dev *devctx.Device, m *ops.Module, kernel string, arg any) error {
	t.Helper()
	_, err := testdev.Must(m.Kernel(kernel))(t).Launch(ops.Grid1D(1, 1), arg).Run(t.Context(), dev)
	return err
}

type (
	point  struct{ X, Y, Z float32 }
	tagged struct {
		Weight float32
		ID     int32
	}
	particle struct {
		At  [4]float32
		Tag int32
		_   [12]byte
	}
	unpadded struct {
		At  [4]float32
		Tag int32
	}
)

func TestElementsAreCheckedAgainstCUDASource(t *testing.T) {
	dev := newCUDARig(t, kernels.PTX).dev
	var (
		f32, f64, i8, i32, u32 = bufferOf[float32](t, dev), bufferOf[float64](t, dev), bufferOf[int8](t, dev), bufferOf[int32](t, dev), bufferOf[uint32](t, dev)
		i64, u16, raw          = bufferOf[int64](t, dev), bufferOf[uint16](t, dev), bufferOf[byte](t, dev)
		half, brain            = bufferOf[ops.Float16](t, dev), bufferOf[ops.BFloat16](t, dev)
		signal                 = testdev.Must(ops.NewSignal(dev))(t)
	)
	defer signal.Free()
	cases := []struct {
		param          string
		takes, refuses []any
	}{
		{"const float *__restrict__", []any{f32, ops.In(f32), raw, bufferOf[[4]float32](t, dev), bufferOf[point](t, dev),
			bufferOf[complex64](t, dev), ops.Null, uint64(0)}, []any{i32, f64, half, i8, raw.Range(1, 5), 1.0}},
		{"double *", []any{f64, raw}, []any{f32, i64, bufferOf[[2]float32](t, dev), bufferOf[point](t, dev)}},
		{"Index *", []any{i32, u32, bufferOf[tagged](t, dev), bufferOf[[2]ops.Float16](t, dev)}, []any{i64, f32, u16}},
		{"volatile unsigned long long *", []any{i64, signal}, []any{u32, f64}},
		{"float4 *", []any{f32, bufferOf[[4]float32](t, dev), f32.Range(4, 8)}, []any{i32, f32.Range(1, 5)}},
		{"float3 *", []any{bufferOf[point](t, dev), f32.Range(1, 4)}, []any{f64}},
		{"uchar4 *", []any{raw, u32, bufferOf[[4]uint8](t, dev)}, []any{f32}},
		{"__half *", []any{half, u16}, []any{brain, f32, i32}},
		{"const __nv_bfloat162 *", []any{brain, u16, u32}, []any{half, f32}},
		{"unsigned short *", []any{half, brain}, []any{i32}},
		{"bool *", []any{bufferOf[bool](t, dev), raw, i8}, []any{i32}},
		{"void *", []any{f32, i64, bufferOf[point](t, dev)}, nil},
		{"const unsigned char *", []any{f32, raw}, nil},
		{"float **", []any{i64, bufferOf[uintptr](t, dev)}, []any{f32}},
		{"Row *", []any{f32}, []any{i32}},
		{"Particle *", []any{bufferOf[particle](t, dev), f32, raw}, []any{bufferOf[unpadded](t, dev)}},
		{"Hidden *", []any{f32, bufferOf[point](t, dev)}, nil},
		{"unsigned long long", []any{f32, uint64(1)}, nil},
	}
	source := `#include <cuda_fp16.h>
		#include <cuda_bf16.h>
		typedef int Index;
		typedef float Row[3];
		struct Particle { float4 at; int tag; };
		struct Hidden;
		namespace lib { extern "C" __global__ void elsewhere(float *) {} }
		__global__ void by_value(__half) {}`
	for i, c := range cases {
		source += fmt.Sprintf("\nextern \"C\" __global__ void plain%d(%s p) {}\n__global__ void mangled%[1]d(%[2]s p) {}", i, c.param)
	}
	m, err := ops.Load(t.Context(), dev, ops.Source{CUDA: source})
	if errors.Is(err, errors.ErrUnsupported) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	defer testdev.Must(m, err)(t).Close()
	for i, c := range cases {
		for _, kernel := range []string{fmt.Sprint("plain", i), fmt.Sprint("mangled", i)} {
			for j, arg := range c.takes {
				if err := launchOnce(t, dev, m, kernel, arg); err != nil {
					t.Errorf("%s(%s), case %d: %v", kernel, c.param, j, err)
				}
			}
			for j, arg := range c.refuses {
				if err := launchOnce(t, dev, m, kernel, arg); !errors.Is(err, devctx.ErrInvalid) {
					t.Errorf("%s(%s) with %T, case %d: got %v, want a refusal", kernel, c.param, arg, j, err)
				}
			}
		}
	}
	standin.WantError(t, launchOnce(t, dev, m, "plain1", f32), "argument 0", "a buffer of float32", "double*", "Cast")
	standin.WantError(t, launchOnce(t, dev, m, "by_value", ops.NewBFloat16(1)), "BFloat16", "__half")
}

func TestElementsAreCheckedWithoutACompiler(t *testing.T) {
	dev := newCUDARig(t, kernels.PTX).dev
	ptx := ".version 7.8\n.target sm_75\n.address_size 64\n"
	for _, symbol := range []string{"_Z5widenPd", "_Z4moveP8Particle", "_Z3anyPv", "floats", "unknown"} {
		ptx += ".visible .entry " + symbol + "(.param .u64 p) { ret; }\n"
	}
	m := testdev.Must(ops.Load(t.Context(), dev, ops.Source{PTX: ptx, Go: map[string]any{
		"floats": (func(ops.Grid, []float32))(nil),
		"::move": func(ops.Grid, []particle) {},
		"any":    func(ops.Grid, []float32) {},
	}}))(t)
	defer m.Close()
	f32, i64 := bufferOf[float32](t, dev), bufferOf[int64](t, dev)
	standin.WantError(t, launchOnce(t, dev, m, "widen", f32), devctx.ErrInvalid, "double*")
	standin.WantError(t, launchOnce(t, dev, m, "floats", i64), devctx.ErrInvalid, "[]float32 in the Go form")
	standin.WantError(t, launchOnce(t, dev, m, "move", bufferOf[unpadded](t, dev)), devctx.ErrInvalid, "particle in the Go form")
	if err := errors.Join(
		launchOnce(t, dev, m, "widen", bufferOf[float64](t, dev)), launchOnce(t, dev, m, "floats", f32),
		launchOnce(t, dev, m, "floats", bufferOf[byte](t, dev)), launchOnce(t, dev, m, "move", bufferOf[particle](t, dev)),
		launchOnce(t, dev, m, "any", i64), launchOnce(t, dev, m, "unknown", i64),
	); err != nil {
		t.Error(err)
	}
}
