package devctx_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

// noGPU gives the process a driver that finds no device.
func noGPU(t *testing.T) {
	t.Setenv("GPUASYNC_LIBCUDA", standin.Build(t, "-DINIT_RESULT=100"))
}

func TestNames(t *testing.T) {
	for _, name := range []string{"cpu", "cpu:0"} {
		dev := testdev.Open(t, name)
		if info := dev.Info(); dev.String() != "cpu:0" || info.Provider != "cpu" || info.Reason != "opened by name" {
			t.Errorf("%q opened %s: %+v", name, dev, info)
		}
	}
	for name, want := range map[string][]any{
		"":                         {devctx.ErrInvalid, "auto, cuda, cpu"},
		"gpu":                      {devctx.ErrInvalid, "gpu", "auto, cuda, cpu"},
		"CPU":                      {devctx.ErrInvalid},
		" cpu":                     {devctx.ErrInvalid},
		"auto:0":                   {devctx.ErrInvalid},
		":0":                       {devctx.ErrInvalid},
		"cpu:":                     {devctx.ErrInvalid, "ordinal"},
		"cpu:-1":                   {devctx.ErrInvalid, "ordinal"},
		"cpu:0:0":                  {devctx.ErrInvalid, "ordinal"},
		"cuda:first":               {devctx.ErrInvalid, "cuda:0"},
		"cpu:99999999999999999999": {devctx.ErrInvalid, "ordinal"},
		"cpu:1":                    {devctx.ErrUnavailable, "cpu:1"},
		"webgpu":                   {devctx.ErrUnavailable, "import _"},
	} {
		dev, err := devctx.Open(name)
		if dev != nil {
			t.Errorf("%q opened %s", name, dev)
		}
		wantError(t, err, want...)
	}
}

func TestTheTestDeviceIsListedAsItOpens(t *testing.T) {
	got := testdev.Open(t, testdev.Name()).Info()
	if got.Name == "" || got.Driver == "" || got.MemoryBytes <= 0 || got.Lanes < 1 || got.Lanes > got.Queues {
		t.Errorf("%+v", got)
	}
	if got.Provider == "cuda" && (!strings.HasPrefix(got.UUID, "GPU-") || got.ComputeMajor < 5) {
		t.Errorf("%+v", got)
	}
	got.Reason, got.Lanes, got.Completion, got.CompletionReason = "", 0, devctx.Flag, ""
	if list, _ := devctx.List(); !slices.Contains(list, got) {
		t.Errorf("%+v is not in %+v", got, list)
	}
}

func listed() (names []string, err error) {
	list, err := devctx.List()
	for _, info := range list {
		names = append(names, fmt.Sprint(info.Provider, ":", info.Ordinal))
	}
	return names, err
}

func TestAutoPrefersCUDA(t *testing.T) {
	standin.Install(t)
	if names, err := listed(); err != nil || !slices.Equal(names, []string{"cuda:0", "cuda:1", "cpu:0"}) {
		t.Errorf("List gives %v, %v", names, err)
	}
	for _, setting := range []string{"", "auto"} {
		t.Setenv("GPUASYNC_DEVICE", setting)
		if dev := testdev.Open(t, "auto"); dev.String() != "cuda:0" || !strings.Contains(dev.Info().Reason, "first choice") {
			t.Errorf("auto opened %s: %s", dev, dev.Info().Reason)
		}
	}
	wantError(t, testdev.ErrOf(devctx.Open("cuda:2")), devctx.ErrUnavailable, cudaffi.ErrInvalidDevice)
}

func TestAutoFallsBackAndSaysWhy(t *testing.T) {
	noGPU(t)
	named := testdev.ErrOf(devctx.Open("cuda"))
	wantError(t, named, devctx.ErrUnavailable, cudaffi.ErrNoDevice)
	if dev := testdev.Open(t, "auto"); dev.String() != "cpu:0" || dev.Info().Reason != named.Error() {
		t.Errorf("auto opened %s because %q; want cpu:0 because %q", dev, dev.Info().Reason, named)
	}
	names, err := listed()
	wantError(t, err, devctx.ErrUnavailable, cudaffi.ErrNoDevice, "cuda: ")
	if !slices.Equal(names, []string{"cpu:0"}) {
		t.Errorf("List gives %v", names)
	}
}

func TestAutoHidesNoMistakeAndNoFault(t *testing.T) {
	t.Setenv("GPUASYNC_LIBCUDA", filepath.Join(t.TempDir(), "absent.so"))
	wantError(t, testdev.ErrOf(devctx.Open("auto")), cudaffi.ErrNoDriver, "GPUASYNC_LIBCUDA")

	for _, code := range []cudaffi.Code{803, 804, 999, cudaffi.ErrStubLibrary} {
		t.Setenv("GPUASYNC_LIBCUDA", standin.Build(t, fmt.Sprint("-DINIT_RESULT=", int(code))))
		wantError(t, testdev.ErrOf(devctx.Open("auto")), devctx.ErrUnavailable, code)
	}
	standin.Install(t).Fail("cuDevicePrimaryCtxRetain", 46, 0, standin.Always) // another process has the GPU to itself
	wantError(t, testdev.ErrOf(devctx.Open("auto")), devctx.ErrUnavailable)

	standin.Install(t).Fail("cuDevicePrimaryCtxRetain", cudaffi.ErrLaunchFailed, 0, standin.Always)
	wantError(t, testdev.ErrOf(devctx.Open("auto")), devctx.ErrDeviceLost)
}

func TestDeviceVariableDefinesAuto(t *testing.T) {
	t.Setenv("GPUASYNC_DEVICE", "cpu")
	if dev := testdev.Open(t, "auto"); dev.String() != "cpu:0" || !strings.Contains(dev.Info().Reason, "GPUASYNC_DEVICE") {
		t.Errorf("auto opened %s: %s", dev, dev.Info().Reason)
	}
	t.Setenv("GPUASYNC_DEVICE", "tpu")
	wantError(t, testdev.ErrOf(devctx.Open("auto")), devctx.ErrInvalid, "GPUASYNC_DEVICE", "tpu")
	testdev.Open(t, "cpu")

	noGPU(t)
	t.Setenv("GPUASYNC_DEVICE", "cuda")
	wantError(t, testdev.ErrOf(devctx.Open("auto")), devctx.ErrUnavailable, "GPUASYNC_DEVICE")
}
