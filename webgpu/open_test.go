package webgpu

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

const noCUDA = "CUDA_VISIBLE_DEVICES=-1"

// inChild runs test in a new process, because drivers are found once in each.
func inChild(t *testing.T, test func(), env ...string) {
	const marker, reachedEnd = "WEBGPU_TEST_CHILD", "the child reached its end"
	if os.Getenv(marker) != "" {
		test()
		t.Log(reachedEnd)
		return
	}
	child := exec.CommandContext(t.Context(), testdev.Must(os.Executable())(t), "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(append(os.Environ(), marker+"=1", "GPUASYNC_DEVICE="), env...)
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), reachedEnd) {
		t.Fatalf("%v\n%s", err, out)
	}
}

func wantAuto(t *testing.T, provider, reason string) {
	t.Helper()
	if info := testdev.Open(t, "auto").Info(); info.Provider != provider || !strings.Contains(info.Reason, reason) {
		t.Errorf("auto took %s because %q, want %s because of %q", info.Provider, info.Reason, provider, reason)
	}
}

func TestNoAdapter(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "none.json")
	inChild(t, func() {
		for _, err := range []error{testdev.ErrOf(devctx.Open(providerName)), testdev.ErrOf(devctx.List())} {
			wantError(t, err, devctx.ErrUnavailable, "no WebGPU adapter")
			wantError(t, err, devctx.ErrUnavailable, "mesa-vulkan-drivers")
		}
		wantAuto(t, "cpu", "no WebGPU adapter")
	}, noCUDA, "VK_DRIVER_FILES="+missing, "VK_ICD_FILENAMES="+missing)
}

func TestAutoTakesWebGPUWithoutCUDAUnlessItIsSoftware(t *testing.T) {
	firstAdapter(t)
	inChild(t, func() {
		if testdev.Must(provider{}.List())(t)[0].Software {
			wantAuto(t, "cpu", "only imitates a GPU")
		} else {
			wantAuto(t, providerName, "open cuda")
		}
		t.Setenv("GPUASYNC_DEVICE", "cpu")
		wantAuto(t, "cpu", "GPUASYNC_DEVICE")
	}, noCUDA)
}

func TestAutoPrefersCUDA(t *testing.T) {
	firstAdapter(t)
	if !hasCUDA() {
		t.Skip("no CUDA device")
	}
	t.Setenv("GPUASYNC_DEVICE", "")
	wantAuto(t, "cuda", "first choice")
}
