//go:build unix

package cudaffi

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
)

var toolkitSubdirs = []string{"lib64", "lib"}

var systemNaming naming = unixNaming{}

func openHandle(path string) (uintptr, error) {
	// The loader keeps its error message per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

// foundButBroken reports whether the loader's search found a bare name that then failed to load.
// The loader says so only in words: they blame another file, or something other than absence.
func foundButBroken(path string, err error) bool {
	absent := strings.Contains(err.Error(), path) && strings.Contains(strings.ToLower(err.Error()), "no such file")
	return !filepath.IsAbs(path) && !absent
}

func findSymbol(handle uintptr, name string) (uintptr, error) { return purego.Dlsym(handle, name) }

func driverPaths() []string {
	if runtime.GOOS == "darwin" {
		return nil
	}
	return []string{
		"libcuda.so.1",
		"/usr/lib/wsl/lib/libcuda.so.1",
		"/usr/local/nvidia/lib64/libcuda.so.1", // containers
		"/usr/local/nvidia/lib/libcuda.so.1",
		"/usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1", // Jetson
		"/usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1",
		"/run/opengl-driver/lib/libcuda.so.1", // NixOS
	}
}

func toolkitRoots() []string {
	versioned, _ := filepath.Glob("/usr/local/cuda-*")
	slices.Reverse(versioned)
	return append([]string{"/usr/local/cuda"}, versioned...)
}
