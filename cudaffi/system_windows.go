package cudaffi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/windows"
)

var toolkitSubdirs = []string{`bin\x64`, "bin"}

var systemNaming naming = windowsNaming{}

// openHandle never searches the working directory, where a DLL could be planted.
func openHandle(path string) (uintptr, error) {
	flags := uintptr(windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if filepath.IsAbs(path) {
		flags |= windows.LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
	}
	handle, err := windows.LoadLibraryEx(path, 0, flags)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return uintptr(handle), nil
}

// foundButBroken reports whether the loader's search found a bare name that then failed to load.
func foundButBroken(path string, err error) bool {
	return !filepath.IsAbs(path) && !errors.Is(err, windows.ERROR_MOD_NOT_FOUND)
}

func findSymbol(handle uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(handle), name)
}

func driverPaths() []string { return []string{"nvcuda.dll"} }

func toolkitRoots() []string {
	programs := os.Getenv("ProgramFiles")
	if programs == "" {
		return nil
	}
	roots, _ := filepath.Glob(filepath.Join(programs, "NVIDIA GPU Computing Toolkit", "CUDA", "v*"))
	slices.Reverse(roots)
	return roots
}
