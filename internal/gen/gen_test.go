package gen

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hostCode is what only nvcc takes.
const hostCode = "#include <cassert>\n#include <iostream>\n"

// generate works on source as src/my kernels.cu of a new directory, which has a header too.
// It skips the test on a machine without NVRTC, unless CI is true.
func generate(t *testing.T, source string, cfg Config) (Output, error) {
	t.Helper()
	compiler, err := nvrtc.Open()
	if errors.Is(err, cudaffi.ErrNoLibrary) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if strings.Contains(source, hostCode) && nvrtc.FindToolkit(compiler).Command("nvcc") == "" && os.Getenv("CI") != "true" {
		t.Skip("there is no nvcc")
	}
	dir := filepath.Join(t.TempDir(), "it's $HOME, here")
	if err := errors.Join(err, os.CopyFS(dir, fstest.MapFS{
		"src/my kernels.cu": {Data: []byte(source)},
		"src/kernels.cu":    {Data: []byte("__global__ void beside() {}")},
		"src/math.h":        {Data: []byte("#error not the standard header")},
		"common/checked.h":  {Data: []byte("__device__ inline int checked(int i) { assert(i); return i; }")},
	})); err != nil {
		t.Fatal(err)
	}
	cfg.File = filepath.Join(dir, "src", "my kernels.cu")
	cfg.Package, cfg.Type, cfg.Arch = cmp.Or(cfg.Package, "p"), cmp.Or(cfg.Type, "K"), cmp.Or(cfg.Arch, "75")
	return Generate(compiler, cfg)
}

// wantCode compares with runs of white space as one.
func wantCode(t *testing.T, source string, cfg Config, wants ...string) {
	t.Helper()
	out, err := generate(t, source, cfg)
	if err != nil {
		t.Fatal(err)
	}
	code := out.Files[1].Data
	if formatted, err := format.Source(code); err != nil || !bytes.Equal(formatted, code) {
		t.Errorf("the code is not gofmt's: %v", err)
	}
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(string(code)), " "), want) {
			t.Errorf("no %q in:\n%s", want, code)
		}
	}
}

func TestTypes(t *testing.T) {
	source := `
		#include <cuda_fp16.h>
		typedef const float Weight;
		using Index = unsigned long long;
		enum class Small : unsigned char { a, b = 200 };
		enum Flags : unsigned { top = 1u << 31 };
		struct Empty {};
		struct Derived : Empty { int x; static const int other = 1; __device__ int f() { return x; } };
		struct alignas(32) Wide { char c; double d; struct { short a, A; } inner; };
		namespace one { struct Same { int i; }; }
		namespace two { struct Same { float f; }; }
		template <class T> struct Box { T item; };`
	var wants []string
	for i, c := range [][2]string{
		{"Weight *p", "ops.Readable[float32]"},
		{"const volatile short *__restrict__ p", "ops.Readable[int16]"},
		{"volatile Index *const p", "ops.Writable[uint64]"},
		{"const float p[][3]", "ops.Readable[[3]float32]"},
		{"half2 *p", "ops.Writable[[2]ops.Float16]"},
		{"const long long p", "int64"},
		{"double2 p", "[2]float64"},
		{"Small p", "uint8"},
		{"Flags p", "uint32"},
		{"const __grid_constant__ Derived p", "KDerived"},
		{"Wide *p", "ops.Writable[KWide]"},
		{"Empty p", "KEmpty"},
		{"one::Same p", "KSame"},
		{"two::Same p", "KSame2"},
		{"Box<bool> p", "KBoxBool"},
	} {
		source += fmt.Sprintf("\n__global__ void k%d(%s) {}", i, c[0])
		wants = append(wants, fmt.Sprintf(") K%d(grid ops.Grid, p %s)", i, c[1]))
	}
	wantCode(t, source, Config{}, append(wants,
		"type KDerived struct { X int32 }", "type KEmpty struct { _ [1]byte }", "type KSame2 struct { F float32 }",
		"type KWide struct { C int8 D float64 Inner struct { A int16 A2 int16 } _ [12]byte }", "// Compiled by NVRTC 1")...)
}

func TestStructsThatAreOnlyPointedTo(t *testing.T) {
	wantCode(t, `
		#include <cuda_bf16.h>
		namespace lib { struct A { int a; }; }
		struct B { short b; };
		template <class T> struct C { T c; };
		extern "C" __global__ void plain(const lib::A *a, int4 *v, nv_bfloat16 *h, int n) {}
		__global__ void over(B *b) {}
		__global__ void over(C<double> *c) {}`, Config{},
		"a ops.Readable[KA], v ops.Writable[[4]int32], h ops.Writable[ops.BFloat16]",
		"type KA struct { A int32 }", "type KB struct { B int16 }", "type KCDouble struct { C float64 }")
}

func TestNames(t *testing.T) {
	wantCode(t, `
		template <class... T> __global__ void pack(T... v) {}
		template <int N> __global__ void shift_by() {}
		__global__ void over(float x) {}
		__global__ void over(float *x) {}
		extern "C" __global__ void module(int grid, int ops, int set, int func, int _, int) {}`,
		Config{Type: "filters", Kernels: []string{"pack<int, float>", "shift_by<-2>", "One=over(float)", "Mod=module"}},
		"//go:embed my_kernels_gen.ptx", "func loadFilters(", "type filtersGo struct",
		") PackIntFloat(grid ops.Grid, v int32, v2 float32)", ") ShiftByMinus2(grid ops.Grid)",
		") One(grid ops.Grid, x float32)", ") OverFloat(grid ops.Grid, x ops.Writable[float32])",
		") Mod(grid ops.Grid, grid2 int32, ops2 int32, set2 int32, func2 int32, arg4 int32, arg5 int32)")
}

func TestTypesThatGoLacks(t *testing.T) {
	wantCode(t, `
		struct Span { int n; float *data; };
		struct Bits { int low : 3; };
		union Either { int i; float f; };
		struct __attribute__((packed)) Tight { char c; int i; };
		struct Hidden;
		__global__ void a(void *raw, const void *in, Hidden *hidden) {}
		__global__ void b(float **rows, const float *const *table) {}
		__global__ void c(Span span, const Bits *bits, Either either, Tight *tight) {}
		__global__ void d(__int128 wide, int &ref, int (*callback)(int)) {}
		__global__ void module() {}`, Config{Options: []string{"--device-int128"}},
		") A(grid ops.Grid, raw ops.Memory, in ops.Memory, hidden ops.Memory)", "Launch(grid, raw, ops.In(in), hidden)",
		"A func(grid ops.Grid, raw []byte, in []byte, hidden []byte)",
		") B(grid ops.Grid, rows ops.Writable[uint64], table ops.Readable[uint64])",
		") C(grid ops.Grid, span KSpan, bits ops.Readable[KBits], either KEither, tight ops.Writable[KTight])",
		"type KSpan struct { N int32 Data uint64 }", "type KBits [4]byte", "type KEither [4]byte", "type KTight [5]byte",
		") D(grid ops.Grid, wide [16]byte, ref ops.Memory, callback uint64)", ") Module2(grid ops.Grid)")
}

func TestAProgramWithHostCode(t *testing.T) {
	const source = hostCode + `
		#include <math.h>
		#include "kernels.cu"
		typedef float real;
		struct Only { double d; };
		namespace cub { __global__ void own() {} }
		namespace { template <class T, int N> __global__ void scale(T *x, const Only *) { *x *= N; } }
		template <class T> void launch(T *x) { scale<T, 2><<<1, 32>>>(x, nullptr); }
		int main() { launch<double>(nullptr); std::cout << "done"; }`
	wantCode(t, source, Config{Kernels: []string{"Thrice=scale<real, 1 + 2>"}}, "// Compiled by nvcc 1",
		"type K struct { Module *ops.Module", ") Beside(grid ops.Grid)", "type KOnly struct { D float64 }",
		") ScaleDouble2(grid ops.Grid, x ops.Writable[float64], arg1 ops.Readable[KOnly])",
		") Thrice(grid ops.Grid, x ops.Writable[float32], arg1 ops.Readable[KOnly])", `module.Kernel("scale<float, 3>")`)
}

// NVRTC drops this host function from the PTX, but cannot from a debug build.
func TestHostCodeThatCallsAnotherFile(t *testing.T) {
	wantCode(t, "/*"+hostCode+"*/ void dump(FILE *);\nvoid report() { dump(0); }\n__global__ void k(float *x) {}", Config{},
		") K(grid ops.Grid, x ops.Writable[float32])")
}

func TestAHostLauncherNeedsNoDeviceRuntime(t *testing.T) {
	out, err := generate(t, "/*"+hostCode+"*/ __global__ void k() {}\nnamespace cub { __global__ void own() {} }\nvoid run() { k<<<1, 1>>>(); }", Config{})
	if err != nil {
		t.Fatal(err)
	}
	if len(out.Notes) != 1 || bytes.Contains(out.Files[0].Data, []byte(".extern")) {
		t.Errorf("the notes are %q, and the PTX:\n%s", out.Notes, out.Files[0].Data)
	}
	if bytes.Contains(out.Files[1].Data, []byte("cub::own")) {
		t.Errorf("a library's own kernel has a method:\n%s", out.Files[1].Data)
	}
}

func TestWhatAHostNeedsIsTheLeastAndIsNoted(t *testing.T) {
	for name, c := range map[string]struct {
		source, version, note string
		// since is the first release whose compiler takes the source.
		since string
	}{
		"plain":  {source: "__global__ void k() {}", version: "7.8"},
		"nested": {source: "__global__ void in() {}\n__global__ void k() { in<<<1, 1>>>(); }", version: "7.8", note: "libcudadevrt"},
		"large":  {source: "struct L { int i[2000]; };\n__global__ void k(L) {}", version: "8.1", note: "CUDA 12.1", since: "12.1"},
		"conditional": {
			source:  "#include <cuda_runtime.h>\n__global__ void k(cudaGraphConditionalHandle h) { cudaGraphSetConditional(h, 1); }",
			version: "7.8", since: "12.4",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if plain, _ := generate(t, "__global__ void k() {}", Config{}); plain.Notes[0] < "Compiled by NVRTC "+c.since {
				t.Skip("it needs CUDA", c.since)
			}
			out, err := generate(t, c.source, Config{})
			if err != nil {
				t.Fatal(err)
			}
			if ptx := out.Files[0].Data; !bytes.Contains(ptx, []byte("\n.version "+c.version+"\n")) {
				t.Errorf("the version is not %s:\n%s", c.version, ptx)
			}
			if notes := strings.Join(out.Notes[1:], " "); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
				t.Errorf("the notes are %q, want %q", notes, c.note)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	const fine = "__global__ void k(float *x, int n) {}\n"
	for cause, c := range map[string]struct {
		source string
		cfg    Config
	}{
		"-kernel 'name<":              {source: "template <class T> __global__ void k(T) {}"},
		"my kernels.cu(2)":            {source: fine + "bogus"},
		"Go name Module is taken":     {fine, Config{Kernels: []string{"Module=k"}}},
		"empty":                       {source: "\n"},
		"none of the kernels: ::k":    {fine, Config{Kernels: []string{"K=other"}}},
		"-signal K.x is none of":      {fine, Config{Signals: []string{"K.x"}}},
		"none of the scalars: K.n":    {fine, Config{Params: []string{"K.x"}}},
		"not a Go identifier":         {fine, Config{Type: "a b"}},
		"not of the form 75":          {fine, Config{Arch: "sm_80"}},
		"not of the form 7.8":         {fine, Config{PTXVersion: "8"}},
		"for a later GPU, give -arch": {source: `__global__ void k() { asm("cp.async.commit_group;"); }`},
		"with -arch":                  {fine, Config{Options: []string{"-arch=sm_80"}}},
		"is not valid as PTX 7.0: ex": {fine, Config{Arch: "90", PTXVersion: "7.0"}},
	} {
		_, err := generate(t, c.source, c.cfg)
		standin.WantError(t, err, cause)
	}
}

func TestAnErrorInAProgramWithHostCode(t *testing.T) {
	_, err := generate(t, hostCode+"int main() { return misspelt; }", Config{})
	standin.WantError(t, err, "nvcc", `my kernels.cu(3): error: identifier "misspelt"`)
}

func TestOutputIsTheSameWhereverAndHoweverTheFileIsSaved(t *testing.T) {
	const kernels = `#include "../common/checked.h"
		#include <cooperative_groups.h>
		namespace lib1 { namespace { struct S { int i; }; __device__ int calls; } }
		namespace { __global__ void k(int *x, lib1::S s) { assert(x); *x = checked(*x) + lib1::calls++; } }
		`
	for compiler, source := range map[string]string{"NVRTC": kernels, "nvcc": hostCode + kernels + "static void run() { k<<<1, 1>>>(0, {}); }"} {
		t.Run(compiler, func(t *testing.T) {
			first, err1 := generate(t, source, Config{})
			second, err2 := generate(t, "\ufeff"+strings.ReplaceAll(source, "\n", "\r\n"), Config{})
			if err := errors.Join(err1, err2); err != nil {
				t.Fatal(err)
			}
			if !reflect.DeepEqual(first, second) || !bytes.Contains(first.Files[1].Data, []byte(`module.Kernel("::k")`)) {
				t.Errorf("one run gave\n%s\nand the other\n%s", first, second)
			}
		})
	}
}
