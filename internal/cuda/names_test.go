package cuda

import (
	"math"
	"os"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

// needCompiler skips the test on a machine without NVRTC, unless CI is true.
func (r *rig) needCompiler() {
	r.Helper()
	if _, err := r.dev.gpu.compiler(); err != nil && os.Getenv("CI") != "true" {
		r.Skip(err)
	}
}

// wantResult launches a kernel whose only parameter is where its result goes.
func wantResult[T comparable](r *rig, kernel string, want T) {
	r.Helper()
	out := r.alloc(16)
	r.ok(r.stream.Launch(r.bind(kernel, buffer(out))))
	if r.fake == nil {
		wantValue(r, out, want)
	}
}

// wantScaled launches an instance of scaled, of ordinary.cu, on two elements.
func wantScaled[T comparable](r *rig, kernel string, x, want [2]T) {
	r.Helper()
	in, out := r.alloc(len(scalar(x).Scalar)), r.alloc(len(scalar(x).Scalar))
	r.ok(r.stream.Fill(in, scalar(x).Scalar), r.stream.Launch(r.bind(kernel, buffer(in), buffer(out), scalar(uint32(2)))))
	if r.fake == nil {
		wantValue(r, out, want)
	}
}

func (r *rig) wantNotFound(name string, phrases ...any) {
	r.Helper()
	_, err := r.module.Function(name)
	standin.WantError(r, err, append(phrases, driver.ErrNotFound)...)
}

// wantOrdinaryKernels checks what every form of ordinary.cu has.
func wantOrdinaryKernels(r *rig) {
	r.Helper()
	if r.function("lib::scaled<float,2>") != r.function("_ZN3lib6scaledIfLi2EEEvPKT_PS1_j") {
		r.Error("the name and the symbol find different kernels")
	}
	wantScaled(r, "lib::scaled<float, 2>", [2]float32{1, -2}, [2]float32{2, 0})
	wantResult(r, "set(int*)", int32(math.MaxInt32))
	wantResult(r, "set(double*)", math.Pi)
	wantResult(r, "alone", float32(math.Inf(-1)))
	wantResult(r, "::alone", float32(math.Inf(-1)))
	r.wantNotFound("set", "overloaded", `"set(double*)", "set(int*)"`)
	r.wantNotFound("lib::scaled<float, 3>", `add "lib::scaled<float, 3>" to Source.Instances`, "template __global__", `"lib::scaled<float, 2>"`)
	r.wantNotFound("scaled", `"lib::scaled<float, 2>"`)
}

func TestCUDAWrittenForNVCC(t *testing.T) {
	r := newRig(t)
	r.needCompiler()
	r.module = r.load(driver.Source{
		Name: "testdata/ordinary.cu", CUDA: string(r.file("ordinary.cu")), Headers: testdata,
		Instances: []string{"lib::scaled<half, 1 + 1>"},
	})
	wantOrdinaryKernels(r)
	const one, minusTwo, two = 0x3c00, 0xc000, 0x4000
	for _, name := range []string{"lib::scaled<half, 1 + 1>", "lib::scaled<__half, 2>"} {
		wantScaled(r, name, [2]uint16{one, minusTwo}, [2]uint16{two, 0})
	}
	r.wantNotFound("never", "Source.Instances")
}

func TestCppNamesInABinary(t *testing.T) {
	r := hopperRig(t)
	r.module = r.load(driver.Source{Binary: r.file("ordinary.cubin")})
	wantOrdinaryKernels(r)
}
