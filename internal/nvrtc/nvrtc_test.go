package nvrtc

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// compiler skips the test on a machine without NVRTC, unless CI is true.
func compiler(t *testing.T) *Compiler {
	t.Helper()
	c, err := Open()
	if errors.Is(err, cudaffi.ErrNoLibrary) && os.Getenv("CI") != "true" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return c
}

func program(source string, options ...string) Program {
	return Program{Name: "main.cu", Source: source, Options: append(options, "-arch=compute_75")}
}

func mustCompile(t *testing.T, c *Compiler, p Program) Output {
	t.Helper()
	out, err := c.Compile(p)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestOpenWithoutNVRTC(t *testing.T) {
	t.Setenv("GPUASYNC_LIBNVRTC", filepath.Join(t.TempDir(), "absent"))
	_, err := Open()
	standin.WantError(t, err, cudaffi.ErrNoLibrary, "absent", "CUDA_HOME")
}

// hasLibcu reports whether the toolkit's libcu++ has a header.
func hasLibcu(c *Compiler, name string) bool {
	return slices.ContainsFunc(c.includeDirs, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "cuda/std", name))
		return err == nil
	})
}

func TestEachStandardHeaderStandsAlone(t *testing.T) {
	c := compiler(t)
	for name := range standIns() {
		if base := strings.TrimPrefix(name, cxxPrefix); slices.Contains(strings.Fields(fromLibcu), base) && !hasLibcu(c, base) {
			continue
		}
		source := strings.Repeat("#include <"+name+">\n", 2)
		options, _ := c.options(program(source))
		if _, log, err := c.run(job{name: "main.cu", source: source, headers: standIns(), options: options}); err != nil {
			t.Errorf("%s: %v\n%s", name, err, log)
		}
	}
}

const usesStandardLibrary = `
	#include <cstdio>
	#include <algorithm>
	#include <array>
	#include <climits>
	#include <cfloat>
	#include <cmath>
	#include <cstddef>
	#include <cstdint>
	#include <functional>
	#include <limits>
	#include <new>
	#include <tuple>
	#include <type_traits>
	#include <utility>
	#include <cooperative_groups.h>
	#include <cuda/std/cmath>
	void dump(FILE *to, std::FILE *also);
	__global__ void k(float *x) {
		std::array<float, 2> a = {x[0], std::numeric_limits<float>::max()};
		std::pair<float, std::size_t> p = std::make_pair(std::min(a[0], a[1]), sizeof(std::uint8_t));
		std::swap(a[0], a[1]);
		new (x) float(std::plus<float>()(std::max(p.first, std::sqrt(x[1])), std::clamp(a[1], 0.f, FLT_MAX)));
		x[1] = std::get<0>(std::make_tuple(std::move(x[2]), INT_MAX)) + std::abs(x[3]);
		x[2] = x[4] > 0 ? -INFINITY : NAN;
		using namespace std;
		x[3] = min(x[5], x[6]) * HUGE_VAL;
	}
`

func TestTheStandardLibraryOfDeviceCode(t *testing.T) {
	c := compiler(t)
	ptx := mustCompile(t, c, program(usesStandardLibrary)).PTX
	if !strings.Contains(ptx, "0fFF800000") {
		t.Errorf("no negative infinity in:\n%s", ptx)
	}
	_, err := c.Compile(program(usesStandardLibrary + "__device__ int i = misspelt;"))
	wantFirstLine(t, err, `"misspelt" is undefined`)
	if strings.Contains(err.Error(), "warning") {
		t.Errorf("the headers cause warnings: %v", err)
	}
}

func TestAStandardHeaderThatAFileOnDiskIncludes(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "lib.h"), []byte("#include <cstdint>\n#include <cfloat>\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	mustCompile(t, compiler(t), program("#include <lib.h>\n__device__ std::uint8_t digits = FLT_DIG;", "-I"+dir))
}

func wantFirstLine(t *testing.T, err error, phrases ...string) {
	t.Helper()
	standin.WantError(t, err, driver.ErrCompile)
	first, _, _ := strings.Cut(err.Error(), "\n")
	for _, phrase := range phrases {
		if !strings.Contains(first, phrase) {
			t.Errorf("no %q in the first line of: %v", phrase, err)
		}
	}
}

func TestTheFirstLineNamesTheCause(t *testing.T) {
	c := compiler(t)
	const (
		kernel = "__global__ void k(float *x) {\n*x = 1;\n}\n"
		typo   = "__global__ void typo(float *x) {\n*x = misspelt;\n}\n"
		helper = "int blocks(int n) {\nreturn n / 32;\n}\n"
	)
	for _, host := range []string{
		"#include <iostream>\n" + kernel,
		"#include <sys/time.h>\n" + kernel,
		helper + kernel + "int main(int, char **argv) {\nreturn atoi(argv[1]);\n}",
	} {
		_, err := c.Compile(program(host))
		wantFirstLine(t, err, "host code", "gpuasync gen", "nvcc -ptx")
	}
	for source, cause := range map[string]string{
		helper + typo: `main.cu(5): error: identifier "misspelt"`,
		typo + helper: `main.cu(2): error: identifier "misspelt"`,
		"__global__ void first() { int unused; }\n" + typo:                                 `main.cu(3): error: identifier "misspelt"`,
		"__global__ void k(float *x) {\n*x = *x" + strings.Repeat(" + *x", 100_000) + ";}": "main.cu(2): an expression has more than 50000 operators",
		`extern "C" __global__ void function_name() {}`:                                    "reserves the identifier function_name",
	} {
		_, err := c.Compile(Program{Name: "main.cu", Source: source, Arch: 75})
		wantFirstLine(t, err, cause)
	}
}

func TestLongTablesAndCommentsAreNotDeep(t *testing.T) {
	text := "const int table[] = {" + strings.Repeat("-1, (2 + 3),", maxDepth) + "};\n/*" + strings.Repeat("-", 2*maxDepth) + "*/\n" +
		strings.Repeat("#define A -1\n", 2*maxDepth) + "void f() {" + strings.Repeat("x[0] += 1;", maxDepth) + "}"
	if err := checkDepth("main.cu", text); err != nil {
		t.Error(err)
	}
}

func TestAVariableNamedAsPTXsWarpSize(t *testing.T) {
	c := compiler(t)
	for _, target := range []string{"-arch=sm_75", "-arch=compute_75"} {
		source := "const int WARP_SZ = 32;\n__global__ void k(float *x) { x[threadIdx.x % WARP_SZ] = 1; }"
		if ptx := mustCompile(t, c, Program{Name: "main.cu", Source: source, Options: []string{target}}).PTX; mentionsWarpSize(ptx) {
			t.Errorf("%s: the name is still declared in:\n%s", target, ptx)
		}
	}
}

func TestConstantsHaveTheirValues(t *testing.T) {
	source := "#include <cfloat>\n#include <cstdint>\n#include <cinttypes>\nstruct Pair { char a; double b; };\n"
	for expression, value := range map[string]float64{
		"M_E": math.E, "M_LOG2E": math.Log2E, "M_LOG10E": math.Log10E, "M_LN2": math.Ln2, "M_LN10": math.Ln10,
		"M_PI": math.Pi, "M_PI_2": math.Pi / 2, "M_PI_4": math.Pi / 4, "M_1_PI": 1 / math.Pi, "M_2_PI": 2 / math.Pi,
		"M_2_SQRTPI": 2 / math.SqrtPi, "M_SQRT2": math.Sqrt2, "M_SQRT1_2": 1 / math.Sqrt2,
		"FLT_MAX": math.MaxFloat32, "FLT_MIN": 0x1p-126, "FLT_TRUE_MIN": math.SmallestNonzeroFloat32, "FLT_EPSILON": 0x1p-23,
		"DBL_MAX": math.MaxFloat64, "DBL_MIN": 0x1p-1022, "DBL_TRUE_MIN": math.SmallestNonzeroFloat64, "DBL_EPSILON": 0x1p-52,
		"offsetof(Pair, b)": 8, "sizeof(INFINITY)": 4, "sizeof(NAN)": 4, "sizeof(HUGE_VAL)": 8, "sizeof(UINT64_C(1))": 8,
		"sizeof(std::uintptr_t)": 8, "sizeof(int_fast16_t)": 2, "SIZE_MAX + 1": 0,
	} {
		source += fmt.Sprintf("static_assert(%s == %x, %[1]q);\n", expression, value)
	}
	for name, bits := range map[string]int{"SHRT": 16, "INT": 32, "LLONG": 64, "INT8": 8, "INT16": 16, "INT32": 32, "INT64": 64, "INTPTR": 64} {
		most := uint64(1)<<(bits-1) - 1
		source += fmt.Sprintf("static_assert(%s_MAX == %d && %[1]s_MIN == -%[2]dLL - 1 && U%[1]s_MAX == %[3]dULL, %[1]q);\n", name, most, 2*most+1)
	}
	source += "__device__ float infinite = INFINITY, undefined = NAN;\n"
	ptx := mustCompile(t, compiler(t), program(source)).PTX
	for _, want := range []string{"infinite = 0f7F800000", "undefined = 0f7FC00000"} {
		if !strings.Contains(ptx, want) {
			t.Errorf("no %q in:\n%s", want, ptx)
		}
	}
}

func TestCodeForNVCCCompiles(t *testing.T) {
	c := compiler(t)
	const uses = `
		__global__ void k(float* x, uint n, int64_t m) {
			x[0] = std::isnan(x[1]) ? -INFINITY : std::sqrt(x[2]) * M_PI + std::abs(x[3]) + INT_MAX;
			assert(n > 0);
			printf("%lld", m);
		}`
	include := func(names string) (source string) {
		for name := range strings.FieldsSeq(names) {
			source += "#include <" + name + ">\n"
		}
		return source
	}
	const standard = "stdint.h float.h cassert "
	const toolkit = `cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h cuda_fp16.h cuda_bf16.h cuComplex.h
		math_constants.h mma.h cooperative_groups.h cuda_pipeline.h cuda/std/cstdint cuda/std/cmath cuda/atomic `
	for name, source := range map[string]string{
		"host code":      uses + "\nconstexpr int blocks(int n) { return (n + 31) / 32; }\nint calls;\nvoid report() { printf(\"%d\", calls++); }",
		"no includes":    uses,
		"standard first": include(standard+toolkit) + uses,
		"toolkit first":  include(toolkit+standard) + uses,
		"C++": include("limits type_traits") + uses +
			`static_assert(std::is_same<std::remove_cv_t<const int>, int>::value && std::numeric_limits<short>::max() == SHRT_MAX, "");
			__device__ int moved(int i) { return std::move(i) + std::sqrt(1.f); }`,
	} {
		t.Run(name, func(t *testing.T) {
			if ptx := mustCompile(t, c, program(source)).PTX; !strings.Contains(ptx, "__assertfail") {
				t.Error("the assertion is gone")
			}
		})
	}
	if ptx := mustCompile(t, c, program("#define NDEBUG\n#include <assert.h>\n"+uses)).PTX; strings.Contains(ptx, "__assertfail") {
		t.Error("NDEBUG left the assertion")
	}
	mustCompile(t, c, program(uses, "-std=c++03"))
}

func TestCodeForNVRTCStillCompiles(t *testing.T) {
	mustCompile(t, compiler(t), program(`
		typedef long int64_t;
		__device__ const float INFINITY = 1e30f, M_PI = 3.14f;
		__global__ void k(float* x, int64_t i) { x[i] = INFINITY * M_PI; }`))
}

func TestErrorsNameTheRemedy(t *testing.T) {
	c := compiler(t)
	headerless := *c
	headerless.includeDirs = nil
	_, err := headerless.Compile(program("#include <cuda_fp16.h>"))
	standin.WantError(t, err, driver.ErrCompile, "main.cu(1)", "cuda_fp16.h", "no CUDA headers were found", "CUDA_HOME")
	mustCompile(t, &headerless, program("#include <stdint.h>\n__device__ uint8_t x = UINT8_MAX;"))

	_, err = c.Compile(program(`#include "mine.h"`))
	standin.WantError(t, err, driver.ErrCompile, "mine.h", "Source.Headers")
	_, err = c.Compile(program("__device__ int x;", "-DA\x00"))
	standin.WantError(t, err, driver.ErrCompile, "NUL")
}

// A spyFS records which files are opened.
type spyFS struct {
	fstest.MapFS
	opened []string
}

func (s *spyFS) Open(name string) (fs.File, error) {
	s.opened = append(s.opened, name)
	return s.MapFS.Open(name)
}

func TestHeadersAreFoundAsNVCCFindsThem(t *testing.T) {
	files := &spyFS{MapFS: fstest.MapFS{}}
	for name, text := range map[string]string{
		"src/math.h":       "#pragma once\n#include <math.h>\n#include \"util/a.h\"\nconst int own = 1;",
		"src/util/a.h":     "#pragma once\n#include \"same.h\"\n  #  include \"../../common/once.h\"\n#include \"../math.h\"",
		"src/util/same.h":  "const int inner = 2;",
		"src/same.h":       "\ufeffconst int outer = 3;\r\n\x00",
		"common/once.h":    "#pragma once\nconst int once = 4;",
		"vendor/lib/lib.h": "const int lib = 5;",
		"src/computed.h":   "const int computed = 6;",
		"forced.h":         "const int forced = 7;",
		"src/empty.h":      "",
		"src/binary.h":     "\x00\x01\x02",
		"unused.h":         "#error",
	} {
		files.MapFS[name] = &fstest.MapFile{Data: []byte(text)}
	}
	c, p := compiler(t), program(`
		#include "math.h"
		#include "same.h"
		#include "common/once.h"
		#include "empty.h"
		#include <lib/lib.h>
		#define CHOICE "computed.h"
		#include CHOICE
		#if !__has_include("util/a.h") || __has_include("absent.h")
		#include "binary.h"
		#endif
		static_assert(own + inner + outer + once + lib + computed + forced == 28, "");`, "-Ivendor", "--pre-include=forced.h")
	p.Name, p.Headers = "src/main.cu", files
	mustCompile(t, c, p)
	if slices.Contains(files.opened, "unused.h") {
		t.Error("a header that nothing includes was read")
	}

	p.Source = `#include "binary.h"`
	_, err := c.Compile(p)
	standin.WantError(t, err, driver.ErrCompile, "src/binary.h", "NUL byte")
}

func TestInstances(t *testing.T) {
	c, p := compiler(t), program("namespace lib { template <class T, int N> __global__ void k(T*) {} }")
	p.Instances = []string{"lib::k<float, 1 + 1>"}
	out := mustCompile(t, c, p)
	if symbol := out.Symbols[p.Instances[0]]; symbol != "_ZN3lib1kIfLi2EEEvPT_" || !strings.Contains(out.PTX, ".entry "+symbol) {
		t.Errorf("the symbol is %q in:\n%s", symbol, out.PTX)
	}
	p.Instances = []string{"lib::other<float>"}
	_, err := c.Compile(p)
	standin.WantError(t, err, driver.ErrCompile, "other")
}

func TestANestedLaunchIsCompiledForLinking(t *testing.T) {
	out := mustCompile(t, compiler(t), program("__global__ void inner() {}\n__global__ void outer() { inner<<<1, 1>>>(); }"))
	if !strings.Contains(out.PTX, "LaunchDevice") {
		t.Errorf("no launch in:\n%s", out.PTX)
	}
}

func TestToolkitLayouts(t *testing.T) {
	for name, layout := range map[string]struct{ nvrtc, runtime, libcu string }{
		"toolkit 12": {"targets/x86_64-linux/lib", "targets/x86_64-linux/include", "targets/x86_64-linux/include"},
		"toolkit 13": {"lib64", "include", "include/cccl"},
		"pip":        {"nvidia/cuda_nvrtc/lib", "nvidia/cuda_runtime/include", "nvidia/cuda_cccl/include"},
		"Debian":     {"usr/lib/x86_64-linux-gnu", "usr/include", "usr/include"},
	} {
		root := filepath.Join(t.TempDir(), "cuda [1]")
		if err := os.CopyFS(root, fstest.MapFS{layout.runtime + "/cuda_runtime.h": {}, layout.libcu + "/cuda/std/version": {}}); err != nil {
			t.Fatal(err)
		}
		got := FindToolkit(&Compiler{file: filepath.Join(root, layout.nvrtc, "libnvrtc.so")}).includeDirs()
		if want := slices.Compact([]string{filepath.Join(root, layout.runtime), filepath.Join(root, layout.libcu)}); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestParamTypes(t *testing.T) {
	c := compiler(t)
	for _, options := range [][]string{nil, {"-G"}} {
		out := mustCompile(t, c, program(`
			typedef const float Weight;
			struct alignas(16) Particle { float x[5]; };
			extern "C" __global__ void plain(Weight *__restrict__ w, size_t n, Particle *p, int (*callback)(int)) {}
			extern "C" __global__ void none() {}
			namespace lib { extern "C" __global__ void hidden(int *) {} }`, options...))
		got := c.ParamTypes(out, []string{"plain", "none", "hidden"})
		want := map[string][]string{"plain": {"const float*", "unsigned long", "gpuasync::Sized<Particle, 32, 16>*", "void*"}, "none": nil}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %q, want %q", options, got, want)
		}
	}
}
