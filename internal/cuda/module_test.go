package cuda

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

// compressedFatbin holds saxpy as PTX for sm_75. It was made in ../testkit/kernels with:
// nvcc -DSAXPY_ONLY -fatbin -gencode arch=compute_75,code=compute_75 -Xfatbin -compress-all kernels.cu
//
//go:embed testdata/compressed.fatbin
var compressedFatbin []byte

const onlyOther = ptxHead + ".visible .entry other() { ret; }"

func wantNames(r *rig, m driver.Module, want ...string) {
	r.Helper()
	if got := m.Names(); !slices.Equal(got, want) {
		r.Errorf("the kernels are %v, want %v", got, want)
	}
}

// wantSaxpy checks that m has a saxpy with the right parameters, which a GPU can run.
func wantSaxpy(r *rig, m driver.Module) {
	r.Helper()
	r.module = m
	x := r.alloc(4)
	r.ok(r.stream.Fill(x, scalar(float32(2)).Scalar),
		r.stream.Launch(r.bind("saxpy", scalar(float32(3)), buffer(x), buffer(x), scalar(int32(1)))))
	if r.fake == nil {
		wantValue(r, x, float32(8))
	}
	_, err := r.function("saxpy").Bind(oneThread, []driver.Arg{scalar(3.0), buffer(x), buffer(x), scalar(int32(1))})
	standin.WantError(r, err, driver.ErrInvalid, "argument 0")
}

func TestLoadEachBinary(t *testing.T) {
	r := newRig(t)
	binaries := [][]byte{kernels.Fatbin}
	if cubin := kernels.Cubin(r.dev.info.Major, r.dev.info.Minor); cubin != nil {
		binaries = append(binaries, cubin)
	}
	if r.dev.api.Driver.Version() >= 13000 { // the toolkit that compressed it
		binaries = append(binaries, compressedFatbin)
	}
	for _, binary := range binaries {
		m := r.load(driver.Source{Binary: binary, PTX: onlyOther})
		wantNames(r, m, "saxpy")
		wantSaxpy(r, m)
	}
}

func TestLoadPassesOverABinaryForAnotherGPU(t *testing.T) {
	r := newRig(t)
	foreign := kernels.Cubin(8, 0)
	if r.dev.info.Major == 8 {
		foreign = kernels.Cubin(9, 0)
	}
	if r.fake != nil {
		r.fake.Fail("cuModuleLoadDataEx", cudaffi.ErrNoBinaryForGPU, 0, 2)
	}
	_, err := r.dev.Load(driver.Source{Binary: foreign})
	standin.WantError(t, err, driver.ErrCompile, cudaffi.ErrNoBinaryForGPU, fmt.Sprint("sm_", r.dev.gpu.arch()))
	wantNames(r, r.load(driver.Source{Binary: foreign, PTX: onlyOther}), "other")
}

func TestCompressedBinaryOnAnOldDriver(t *testing.T) {
	r := fakeRig(t, standin.CUDA120)
	wantSaxpy(r, r.load(driver.Source{Binary: compressedFatbin}))

	const methodOfFirstMember = 16 + 41
	unknown := slices.Clone(compressedFatbin)
	unknown[methodOfFirstMember] = 0x40
	_, err := r.dev.Load(driver.Source{Binary: unknown})
	standin.WantError(t, err, driver.ErrCompile, "--no-compress", "12.0")
	wantNames(r, r.load(driver.Source{Binary: unknown, PTX: onlyOther}), "other")
}

func TestLoadErrors(t *testing.T) {
	r := newRig(t)
	_, err := r.dev.Load(driver.Source{WGSL: "fn main() {}"})
	standin.WantError(t, err, errors.ErrUnsupported, "PTX")
	for _, empty := range []driver.Source{{}, {CUDA: " \r\n"}, {PTX: "\ufeff"}} {
		_, err = r.dev.Load(empty)
		standin.WantError(t, err, "the source is empty")
	}
	_, err = r.dev.Load(driver.Source{Binary: []byte("junk"), PTX: onlyOther})
	standin.WantError(t, err, driver.ErrCompile)
	_, err = r.dev.Load(driver.Source{PTX: ptxHead + ".visible .entry k() { bogus.u32; ret; }"})
	standin.WantError(t, err, driver.ErrCompile, "ptxas", "bogus")
	_, err = r.dev.Load(driver.Source{PTX: strings.Replace(onlyOther, "7.8", "99.1", 1)})
	standin.WantError(t, err, driver.ErrCompile, "99.1", r.dev.info.Driver, "update the driver")
}

func TestKernelsLoadUpFrontOrNotAtAll(t *testing.T) {
	r := fakeRig(t)
	if got, want := int(r.fake.Calls("cuFuncLoad")), len(r.module.Names())+len(r.dev.helpers.module.Names()); got != want {
		t.Errorf("%d of %d kernels were loaded", got, want)
	}
	r.fake.Fail("cuFuncLoad", cudaffi.ErrOutOfMemory, 3, 1)
	_, err := r.dev.Load(driver.Source{PTX: kernels.PTX})
	standin.WantError(t, err, driver.ErrOutOfMemory)
}

func TestCUDASource(t *testing.T) {
	r := newRig(t)
	if _, err := r.dev.gpu.compiler(); err != nil {
		t.Skip(err)
	}
	if r.dev.Info().Features&driver.RuntimeCompilation == 0 {
		t.Error("NVRTC loaded, but the feature is not set")
	}
	for _, options := range [][]string{{"-DSAXPY_ONLY"}, {"-DSAXPY_ONLY", "-arch=compute_75"}} {
		m := r.load(driver.Source{CUDA: "\ufeff" + kernels.CUDA, CUDAOptions: options})
		wantNames(r, m, "saxpy")
		wantSaxpy(r, m)
		if isCubin := bytes.HasPrefix(m.(*module).code, []byte("\x7fELF")); r.fake != nil && isCubin != (len(options) == 1) {
			t.Errorf("%v: cubin is %t", options, isCubin)
		}
	}
	_, err := r.dev.Load(driver.Source{Name: "mine.cu", CUDA: "__global__ void k() { missing(); }"})
	standin.WantError(t, err, driver.ErrCompile, "mine.cu(1)", "missing")
	_, err = r.dev.Load(driver.Source{CUDA: "__global__ void k() {}", CUDAOptions: []string{"--no-such-option"}})
	standin.WantError(t, err, driver.ErrCompile, "no-such-option")
}

func TestCUDASourceWithoutNVRTC(t *testing.T) {
	t.Setenv("GPUASYNC_LIBNVRTC", filepath.Join(t.TempDir(), "absent"))
	_, err := fakeRig(t).dev.Load(driver.Source{CUDA: kernels.CUDA})
	standin.WantError(t, err, errors.ErrUnsupported, cudaffi.ErrNoLibrary, "NVRTC", "GPUASYNC_LIBNVRTC")
}

func TestGlobalsAndNames(t *testing.T) {
	r := newRig(t)
	if m, err := r.module.Global("counter"); err != nil || m.Size != 16 || m.Addr == 0 {
		t.Errorf("Global = %+v, %v", m, err)
	}
	for _, name := range []string{"absent", "", "counter\x00x"} {
		_, err := r.module.Global(name)
		standin.WantError(t, err, driver.ErrNotFound)
		_, err = r.module.Function(name)
		standin.WantError(t, err, driver.ErrNotFound)
	}
}

func TestLargeSharedMemoryAndOccupancy(t *testing.T) {
	r := newRig(t)
	f := r.function("shared_sum")
	limits := f.Limits()
	if limits.SharedBytes <= 48<<10 || limits.Threads[2] != 64 || limits.Blocks[1] != 65535 {
		t.Fatalf("the limits are %+v", limits)
	}
	n := limits.SharedBytes / 4
	in, out := r.alloc(4*n), r.alloc(4)
	l, err := f.Bind(driver.Grid{Blocks: [3]int{1, 1, 1}, Threads: [3]int{256, 1, 1}, SharedBytes: 4 * n},
		[]driver.Arg{buffer(in), buffer(out), scalar(int32(n))})
	r.ok(err)
	r.ok(r.stream.Fill(in, []byte{3, 0, 0, 0}), r.stream.Launch(l))
	if r.fake == nil {
		wantValue(r, out, uint32(3*n))
	}

	free, freeErr := f.Occupancy(0)
	tight, tightErr := f.Occupancy(4 * n)
	r.ok(freeErr, tightErr)
	if tight.Blocks < 1 || tight.Blocks > free.Blocks || free.ThreadsPerBlock < 32 || free.ThreadsPerBlock > limits.ThreadsPerBlock {
		t.Errorf("the occupancy is %+v, and with shared memory %+v", free, tight)
	}
	_, err = f.Occupancy(limits.SharedBytes + 1)
	standin.WantError(t, err, driver.ErrInvalid)
}

func TestBindChecks(t *testing.T) {
	r := fakeRig(t)
	buf := buffer(r.alloc(8))
	for _, tc := range []struct {
		param  string
		arg    driver.Arg
		remedy string // empty if it fits
	}{
		{".f32 p", scalar(float32(1)), ""},
		{".f32 p", scalar(1.0), "float64 (8 bytes); pass a float32"},
		{".f32 p", scalar(int32(1)), "pass a float32"},
		{".f64 p", buf, "a buffer of uint8; pass a float64"},
		{".f64 p", scalar(complex64(1)), "pass a float64"},
		{".f16 p", scalar(uint16(1)), ""},
		{".u32 p", scalar(float32(1)), "pass an int32 or uint32"},
		{".u32 p", buf, "pass an int32 or uint32"},
		{".u64 p", scalar(int32(1)), "pass a buffer, or an int64 or uint64"},
		{".u64 p", buffer(driver.Span{}), ""},
		{".u8 p", scalar(true), ""},
		{".b64 p", buf, ""},
		{".b32 p", scalar(float32(1)), ""},
		{".align 4 .b8 p[12]", scalar([3]float32{}), ""},
		{".align 4 .b8 p[12]", scalar([4]float32{}), "pass a value of 12 bytes"},
	} {
		r.module = r.load(driver.Source{PTX: ptxHead + ".visible .entry k(.param .u64 first, .param " + tc.param + ") { ret; }"})
		_, err := r.function("k").Bind(oneThread, []driver.Arg{buf, tc.arg})
		if tc.remedy == "" {
			r.ok(err)
		} else {
			standin.WantError(t, err, driver.ErrInvalid, "argument 1 of k", tc.remedy)
		}
	}
	_, err := r.function("k").Bind(oneThread, nil)
	standin.WantError(t, err, driver.ErrInvalid, "takes 2 arguments, not 0")
}

func TestLargeArgumentsSurviveCollection(t *testing.T) {
	r := fakeRig(t)
	r.module = r.load(driver.Source{PTX: ptxHead + ".visible .entry tally(.param .u64 a, .param .u64 b, .param .b8 c[301], .param .u8 d) { ret; }"})
	total, big := r.alloc(8), [301]byte{0: 1, 300: 2}
	l := r.bind("tally", buffer(total), scalar(uint64(5)), scalar(big), scalar(byte(3)))
	runtime.GC()
	r.ok(r.stream.Launch(l))
	wantValue(r, total, uint64(5))
	args := unsafe.Slice((*unsafe.Pointer)(new(paramsBuffer).of(l.(*launch)).Args), 4)
	if *(*[301]byte)(args[2]) != big || *(*byte)(args[3]) != 3 {
		t.Error("the later arguments are wrong")
	}
}
