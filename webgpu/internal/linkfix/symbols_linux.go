package linkfix

// purego's C files make Go use the system linker. The library's FFI package
// imports libc functions under the names below, in a way that only Go's own
// linker resolves. Taking their addresses here marks them as the system linker's
// to find, and Go then binds each to the libc function it stands for.

/*
#cgo LDFLAGS: -ldl
void goffi_dlopen(void);
void goffi_dlsym(void);
void goffi_dlerror(void);
void goffi_errno_location(void);
*/
import "C"

var _ = [...]any{C.goffi_dlopen, C.goffi_dlsym, C.goffi_dlerror, C.goffi_errno_location}
