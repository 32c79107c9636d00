package torch

import (
	"os"
	"runtime"

	"github.com/ebitengine/purego"
)

// A sharedLibrary is a handle from dlopen.
type sharedLibrary uintptr

// openShared makes the symbols of a library that is global visible to those loaded later.
func openShared(path string, global bool) (sharedLibrary, error) {
	// The loader keeps its error message per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	scope := purego.RTLD_LOCAL
	if global {
		scope = purego.RTLD_GLOBAL
	}
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|scope)
	return sharedLibrary(handle), err
}

func (l sharedLibrary) lookUp(name string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return purego.Dlsym(uintptr(l), name)
}

// close drops its error, since nothing more can be done about a library that stays loaded.
func (l sharedLibrary) close() { _ = purego.Dlclose(uintptr(l)) }

// hideFromC removes a variable from the environment that C code sees. Go code and child
// processes still see it.
func hideFromC(variable string) {
	if _, set := os.LookupEnv(variable); set {
		var unsetenv func(string) int32
		purego.RegisterLibFunc(&unsetenv, purego.RTLD_DEFAULT, "unsetenv")
		unsetenv(variable)
	}
}
