package cudaffi_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func load(t *testing.T, flags ...string) *cudaffi.Driver {
	t.Helper()
	standin.Install(t, flags...)
	drv, err := cudaffi.Load()
	if err != nil {
		t.Fatal(err)
	}
	return drv
}

// library builds a shared library whose function "answer" returns the given number.
func library(t *testing.T, path string, answer int) string {
	t.Helper()
	return build(t, path, fmt.Sprintf("int answer(void) { return %d; }", answer))
}

func build(t *testing.T, path, source string, flags ...string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	standin.Compile(t, source, append([]string{"-shared", "-fPIC", "-o", path}, flags...)...)
	return path
}

func wantAnswer(t *testing.T, drv *cudaffi.Driver, name string, want int32) {
	t.Helper()
	lib, err := drv.OpenLibrary(name)
	if err != nil {
		t.Fatal(err)
	}
	fn, err := lib.Symbol("answer")
	if err != nil {
		t.Fatal(err)
	}
	if got, _, _ := purego.SyscallN(fn); int32(got) != want {
		t.Errorf("%s answers %d, want %d", lib.Path(), int32(got), want)
	}
}

func TestLoad(t *testing.T) {
	drv := load(t)
	if drv.Version().String() != "13.0" || drv.DeviceCount() != 2 || drv.Path() != os.Getenv("GPUASYNC_LIBCUDA") {
		t.Errorf("got version %v and %d devices from %s", drv.Version(), drv.DeviceCount(), drv.Path())
	}
	if device, err := drv.Device(1); device != 1 || err != nil {
		t.Errorf("Device(1) = %d, %v", device, err)
	}
	for _, name := range []string{"cuNothing", "", "cuInit\x00x"} {
		_, err := drv.Symbol(name)
		standin.WantError(t, err, cudaffi.ErrNoSymbol, strconv.Quote(name))
	}
}

func TestNothingLoaded(t *testing.T) {
	for _, drv := range []*cudaffi.Driver{nil, {}} {
		if drv.Path() != "" || drv.Version() != 0 || drv.DeviceCount() != 0 {
			t.Errorf("got version %v and %d devices from %q", drv.Version(), drv.DeviceCount(), drv.Path())
		}
		_, err := drv.Device(0)
		standin.WantError(t, err, cudaffi.ErrNoDriver, "Load")
		_, err = drv.OpenLibrary("cublas")
		standin.WantError(t, err, cudaffi.ErrNoDriver, "Load")
		_, err = drv.Symbol("cuInit")
		standin.WantError(t, err, cudaffi.ErrNoSymbol, "no library")
	}
	_, err := new(cudaffi.Library).Symbol("malloc")
	standin.WantError(t, err, cudaffi.ErrNoSymbol, "no library")
}

func TestBadOrdinal(t *testing.T) {
	drv := load(t)
	t.Setenv("CUDA_VISIBLE_DEVICES", "3,5")
	for _, ordinal := range []int{-1, 2, 1 << 32} {
		_, err := drv.Device(ordinal)
		standin.WantError(t, err, cudaffi.ErrInvalidDevice, `CUDA_VISIBLE_DEVICES="3,5"`, "from 0 to 1")
	}
}

func TestLoadFailuresGiveRemedies(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	for name, tc := range map[string]struct {
		path string
		want []any
	}{
		"missing":       {filepath.Join(t.TempDir(), "absent.so"), []any{cudaffi.ErrNoDriver, "install the NVIDIA driver"}},
		"other library": {library(t, filepath.Join(t.TempDir(), "other.so"), 0), []any{cudaffi.ErrNoDriver, "not the NVIDIA driver"}},
		"stub": {build(t, filepath.Join(t.TempDir(), "stub.so"), "int cuDriverGetVersion(int *v) { return 34; }"),
			[]any{cudaffi.ErrStubLibrary, "stubs directory"}},
		"old":      {standin.Build(t, "-DVERSION=11080"), []any{cudaffi.ErrOldDriver, "11.8", "12.0", "525"}},
		"hidden":   {standin.Build(t, "-DINIT_RESULT=100"), []any{cudaffi.ErrNoDevice, `CUDA_VISIBLE_DEVICES=""`}},
		"none":     {standin.Build(t, "-DDEVICES=0"), []any{cudaffi.ErrNoDevice, "--gpus all"}},
		"mismatch": {standin.Build(t, "-DINIT_RESULT=803"), []any{cudaffi.Code(803), "cuInit", "reboot"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GPUASYNC_LIBCUDA", tc.path)
			_, err := cudaffi.Load()
			standin.WantError(t, err, append(tc.want, "GPUASYNC_LIBCUDA="+strconv.Quote(tc.path))...)
		})
	}
}

func TestOpenLibraryTakesTheNewestTheDriverRuns(t *testing.T) {
	home := t.TempDir()
	t.Setenv("CUDA_HOME", home)
	for major := 12; major <= 14; major++ {
		library(t, filepath.Join(home, "lib64", fmt.Sprint("libdemo.so.", major)), major)
	}
	wantAnswer(t, load(t), "demo", 13)
	drv := load(t, standin.CUDA120)
	wantAnswer(t, drv, "demo", 12)

	t.Setenv("GPUASYNC_LIBDEMO", filepath.Join(home, "lib64", "libdemo.so.14"))
	wantAnswer(t, drv, "demo", 14)
}

func TestOpenLibraryFindsOneWithItsOwnNumbers(t *testing.T) {
	home := t.TempDir()
	t.Setenv("CUDA_HOME", home)
	for file, answer := range map[string]int{"librand.so.10": 10, "libnet.so.8": 8, "libnet.so.9": 9, "libearly.so.0": 1, "libnext.so.14": 14} {
		library(t, filepath.Join(home, "lib64", file), answer)
	}
	drv := load(t)
	wantAnswer(t, drv, "rand", 10)
	wantAnswer(t, drv, "net", 9)
	wantAnswer(t, drv, "early", 1)
	_, err := drv.OpenLibrary("next")
	standin.WantError(t, err, cudaffi.ErrNoLibrary, "no newer than 13.x")

	if err := os.Symlink("libnet.so.8", filepath.Join(home, "lib64", "libnet.so")); err != nil {
		t.Fatal(err)
	}
	wantAnswer(t, drv, "net", 8)
}

func TestOpenLibraryFindsTheCompanionBesideIt(t *testing.T) {
	dir := t.TempDir()
	lt := build(t, filepath.Join(dir, "libcublasLt.so.99"), "int inner(void) { return 7; }", "-Wl,-soname,libcublasLt.so.99")
	t.Setenv("GPUASYNC_LIBCUBLAS", build(t, filepath.Join(dir, "libcublas.so.99"),
		"int inner(void); int answer(void) { return inner(); }", "-x", "none", lt))
	wantAnswer(t, load(t), "cublas", 7)
}

func TestOpenLibraryFailures(t *testing.T) {
	drv, home := load(t), t.TempDir()
	t.Setenv("CUDA_PATH", home)
	_, err := drv.OpenLibrary("absent")
	standin.WantError(t, err, cudaffi.ErrNoLibrary, "libabsent.so.13", "CUDA_HOME", "GPUASYNC_LIBABSENT")

	junk := library(t, filepath.Join(home, "lib", "libabsent.so.12"), 0)
	if err := os.WriteFile(junk, []byte("junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = drv.OpenLibrary("absent")
	standin.WantError(t, err, cudaffi.ErrNoLibrary, junk)

	t.Setenv("GPUASYNC_LIBNVRTC", junk)
	_, err = drv.OpenLibrary("nvrtc")
	standin.WantError(t, err, cudaffi.ErrNoLibrary, "GPUASYNC_LIBNVRTC="+strconv.Quote(junk))

	for _, name := range []string{"", "../x", "a\x00"} {
		_, err = drv.OpenLibrary(name)
		standin.WantError(t, err, cudaffi.ErrNoLibrary, "short name")
	}
}

func TestCode(t *testing.T) {
	err := fmt.Errorf("wrapped: %w", cudaffi.Code(700))
	standin.WantError(t, err, cudaffi.ErrIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS (700)")
	standin.WantError(t, cudaffi.Code(12345), "CUDA error 12345")
	if errors.Is(err, cudaffi.ErrLaunchFailed) {
		t.Error("one code matches another")
	}
	for code, want := range map[cudaffi.Code]bool{0: false, 2: false, 600: false, 701: false, 720: false, 700: true, 710: true, 719: true, 810: true} {
		if code.Sticky() != want {
			t.Errorf("%v: Sticky() = %t", code, !want)
		}
	}
}

func TestCodesMatchTheHeader(t *testing.T) {
	header, err := os.ReadFile(standin.Header(t))
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile(`(?m)^\s*(CUDA_ERROR_\w+)\s*=\s*(\d+)`).FindAllStringSubmatch(string(header), -1)
	if len(found) < 50 {
		t.Fatalf("found only %d codes", len(found))
	}
	for _, m := range found {
		n, _ := strconv.Atoi(m[2])
		if got, want := cudaffi.Code(n).Error(), m[1]+" ("+m[2]+")"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// The loader reads its path as a process starts, so each case has a process of its own.
func TestABrokenDriverIsNotTakenForAnAbsentOne(t *testing.T) {
	const childVariable = "CUDAFFI_TEST_CHILD"
	if os.Getenv(childVariable) != "" {
		_, err := cudaffi.Load()
		fmt.Printf("no driver: %t, absent: %t\n", errors.Is(err, cudaffi.ErrNoDriver), errors.Is(err, os.ErrNotExist))
		return
	}
	if _, err := cudaffi.Load(); !errors.Is(err, cudaffi.ErrNoDriver) {
		t.Skip("this host has a driver")
	}
	truncated, needy := t.TempDir(), t.TempDir()
	if err := os.WriteFile(filepath.Join(truncated, "libcuda.so.1"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	needed := library(t, filepath.Join(t.TempDir(), "libneeded.so"), 0)
	build(t, filepath.Join(needy, "libcuda.so.1"), "int unused;", "-Wl,--no-as-needed", "-L"+filepath.Dir(needed), "-lneeded")
	for dir, absent := range map[string]bool{t.TempDir(): true, truncated: false, needy: false} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childVariable+"=1", "LD_LIBRARY_PATH="+dir)
		out, err := child.CombinedOutput()
		if want := fmt.Sprintf("no driver: true, absent: %t", absent); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("got %s (%v), want %s", out, err, want)
		}
	}
}
