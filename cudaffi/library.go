package cudaffi

import (
	"fmt"
	"strings"
)

// A Library is a shared library. It stays loaded for the life of the process.
type Library struct {
	handle uintptr
	path   string
}

func open(path string) (*Library, error) {
	handle, err := openHandle(path)
	if err != nil {
		return nil, err
	}
	return &Library{handle: handle, path: path}, nil
}

// Path is the name under which the system loader found the library.
func (l *Library) Path() string {
	if l == nil {
		return ""
	}
	return l.path
}

// Symbol returns the address of an exported function, or wraps [ErrNoSymbol].
//
// CUDA's headers rename functions by macro, and the bare name keeps the oldest
// ABI. Ask for the name after renaming, such as "cuMemAlloc_v2".
func (l *Library) Symbol(name string) (uintptr, error) {
	// To the loader, a zero handle would mean every library in the process.
	if l == nil || l.handle == 0 {
		return 0, fmt.Errorf("%w: %q: no library is loaded", ErrNoSymbol, name)
	}
	if !strings.ContainsRune(name, 0) {
		if addr, err := findSymbol(l.handle, name); err == nil {
			return addr, nil
		}
	}
	return 0, fmt.Errorf("%w: %s has no %q", ErrNoSymbol, l.path, name)
}
