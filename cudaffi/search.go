package cudaffi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

const driverVariable = "GPUASYNC_LIBCUDA"

// companions names what a library loads by bare name. The system loader does
// not look beside the library, but does reuse what is already loaded.
var companions = map[string]string{"nvrtc": "nvrtc-builtins", "cublas": "cublasLt"}

func openDriver() (*Library, error) {
	paths := driverPaths()
	if path := os.Getenv(driverVariable); path != "" {
		paths = []string{path}
	}
	if len(paths) == 0 {
		return nil, absence{fmt.Errorf("%w: NVIDIA makes none for %s", ErrNoDriver, runtime.GOOS)}
	}
	lib, err := openFirst(paths, "")
	if err != nil {
		return nil, noteOverride(driverVariable, fmt.Errorf(
			"%w: %w; install the NVIDIA driver, start a container with --gpus all, or set %s to the driver library",
			ErrNoDriver, err, driverVariable))
	}
	return lib, nil
}

// OpenLibrary opens a toolkit library by its short name, such as "cublas" or
// "nvrtc", preferring the newest major version that the driver can run. It also
// finds those with numbers of their own, such as libcurand.so.10 or cudnn64_9.dll.
//
// It uses the file named by GPUASYNC_LIB<NAME>, as in GPUASYNC_LIBNVRTC. Otherwise
// it searches the system loader's path, CUDA_HOME, CUDA_PATH and /usr/local/cuda*.
// An error wraps [ErrNoLibrary].
func (d *Driver) OpenLibrary(name string) (*Library, error) {
	if d.DeviceCount() == 0 {
		return nil, errNotLoaded
	}
	if name == "" || strings.ContainsAny(name, "/\\\x00") {
		return nil, fmt.Errorf("%w: %q is not a short name such as \"cublas\"", ErrNoLibrary, name)
	}
	variable := "GPUASYNC_LIB" + strings.ToUpper(name)
	paths := []string{os.Getenv(variable)}
	if paths[0] == "" {
		paths = toolkitPaths(name, d.version.major())
	}
	lib, err := openFirst(paths, companions[name])
	if err != nil {
		return nil, noteOverride(variable, fmt.Errorf(
			"%w: %s: %w; install it from a CUDA toolkit no newer than %d.x, and set CUDA_HOME to the toolkit or %s to the file",
			ErrNoLibrary, name, err, d.version.major(), variable))
	}
	return lib, nil
}

func toolkitPaths(name string, cuda int) []string {
	dirs := toolkitDirs()
	var paths []string
	for _, file := range libraryFiles(systemNaming, name, cuda) {
		paths = append(paths, file)
		for _, dir := range dirs {
			paths = append(paths, filepath.Join(dir, file))
		}
	}
	return paths
}

func toolkitDirs() []string {
	var dirs []string
	for _, root := range append([]string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH")}, toolkitRoots()...) {
		if root == "" {
			continue
		}
		for _, sub := range toolkitSubdirs {
			if dir, err := filepath.Abs(filepath.Join(root, sub)); err == nil {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// openFirst opens the first path that loads. Failing that, it reports a file that
// exists but does not load, which says more than one that is missing.
func openFirst(paths []string, companion string) (*Library, error) {
	var missing, broken error
	for _, path := range paths {
		_, statErr := os.Stat(path)
		exists := filepath.IsAbs(path) && !errors.Is(statErr, os.ErrNotExist)
		if exists && companion != "" {
			preload(filepath.Dir(path), companion)
		}
		lib, err := open(path)
		switch {
		case err == nil:
			return lib, nil
		case (exists || foundButBroken(path, err)) && broken == nil:
			broken = err
		case missing == nil:
			missing = err
		}
	}
	if broken != nil {
		return nil, broken
	}
	return nil, absence{missing}
}

// An absence is the error for a library that is not installed. It matches [os.ErrNotExist].
type absence struct{ error }

func (a absence) Unwrap() []error { return []error{a.error, os.ErrNotExist} }

func preload(dir, name string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), systemNaming.prefix(name)) {
			// If it is needed and fails, the library that needs it says so.
			_, _ = open(filepath.Join(dir, entry.Name()))
		}
	}
}

// noteOverride names the variable that chose the library, if one did.
func noteOverride(variable string, err error) error {
	if path := os.Getenv(variable); path != "" {
		return fmt.Errorf("%s=%q: %w", variable, path, err)
	}
	return err
}
