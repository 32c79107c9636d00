// Package nvrtc compiles CUDA C++ with the toolkit's run-time compiler.
package nvrtc

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/cu"
	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Compiler is the loaded library, safe for concurrent use.
type Compiler struct {
	lib *cudaffi.Library
	// archs is the compute capabilities it knows, as 10×major + minor.
	archs []int32
}

// Output is a compiled program.
type Output struct {
	PTX string
	// Cubin is empty when the target was a virtual architecture.
	Cubin []byte
}

// Load finds the library. An error wraps cudaffi.ErrNoLibrary.
func Load(drv *cudaffi.Driver) (*Compiler, error) {
	lib, err := drv.OpenLibrary("nvrtc")
	if err != nil {
		return nil, err
	}
	c := &Compiler{lib: lib}
	var count int32
	if err = c.call("nvrtcGetNumSupportedArchs", uintptr(unsafe.Pointer(&count))); err == nil {
		c.archs = make([]int32, count)
		err = c.call("nvrtcGetSupportedArchs", uintptr(unsafe.Pointer(unsafe.SliceData(c.archs))))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w; set GPUASYNC_LIBNVRTC to the NVRTC of CUDA 12 or later", cudaffi.ErrNoLibrary, err)
	}
	return c, nil
}

// Compile builds source for a GPU of compute capability arch (90 for 9.0), unless
// options name a target. An error wraps driver.ErrCompile and carries the log.
func (c *Compiler) Compile(name, source string, arch int, options []string) (Output, error) {
	out, err := c.compile(name, source, arch, options)
	if err != nil {
		return Output{}, fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	return out, nil
}

func (c *Compiler) compile(name, source string, arch int, options []string) (Output, error) {
	if !slices.ContainsFunc(options, namesTarget) {
		target, err := c.target(int32(arch))
		if err != nil {
			return Output{}, err
		}
		options = append([]string{"--gpu-architecture=" + target}, options...)
	}
	argv := make([]*byte, len(options))
	for i, option := range options {
		if strings.ContainsRune(option, 0) {
			return Output{}, fmt.Errorf("compiler option %q holds a NUL", option)
		}
		argv[i] = cu.CString(option)
	}

	var program uintptr
	if err := c.call("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(cu.CString(source))), uintptr(unsafe.Pointer(cu.CString(name))), 0, 0, 0); err != nil {
		return Output{}, err
	}
	defer func() { _ = c.call("nvrtcDestroyProgram", uintptr(unsafe.Pointer(&program))) }()

	if err := c.call("nvrtcCompileProgram", program, uintptr(len(argv)), uintptr(unsafe.Pointer(&argv[0]))); err != nil {
		log, _ := c.read(program, "nvrtcGetProgramLog") // without it, the error still stands
		return Output{}, fmt.Errorf("%w\n%s", err, strings.TrimRight(string(log), "\x00\n"))
	}
	ptx, err := c.read(program, "nvrtcGetPTX")
	if err != nil {
		return Output{}, err
	}
	cubin, err := c.read(program, "nvrtcGetCUBIN")
	return Output{PTX: strings.TrimRight(string(ptx), "\x00"), Cubin: cubin}, err
}

func namesTarget(option string) bool {
	option = strings.TrimSpace(option)
	return strings.HasPrefix(option, "-arch") || strings.HasPrefix(option, "--gpu-architecture")
}

// target is the GPU's own architecture or, for a GPU newer than the compiler, the
// nearest virtual one, which the driver finishes compiling.
func (c *Compiler) target(arch int32) (string, error) {
	var best int32
	for _, known := range c.archs {
		if known <= arch {
			best = max(best, known)
		}
	}
	switch best {
	case 0:
		return "", fmt.Errorf("%s is too new for this GPU (sm_%d); set GPUASYNC_LIBNVRTC to an older NVRTC", c.lib.Path(), arch)
	case arch:
		return fmt.Sprintf("sm_%d", arch), nil
	}
	return fmt.Sprintf("compute_%d", best), nil
}

// read fetches an output through getter and its companion that gives the size.
func (c *Compiler) read(program uintptr, getter string) ([]byte, error) {
	var size int
	if err := c.call(getter+"Size", program, uintptr(unsafe.Pointer(&size))); err != nil || size == 0 {
		return nil, err
	}
	data := make([]byte, size)
	return data, c.call(getter, program, uintptr(unsafe.Pointer(&data[0])))
}

//go:uintptrescapes
func (c *Compiler) call(name string, args ...uintptr) error {
	fn, err := c.lib.Symbol(name)
	if err != nil {
		return err
	}
	if r, _, _ := purego.SyscallN(fn, args...); int32(r) != 0 {
		return fmt.Errorf("%s: %s", name, c.resultName(int32(r)))
	}
	return nil
}

func (c *Compiler) resultName(result int32) string {
	fn, err := c.lib.Symbol("nvrtcGetErrorString")
	if err != nil {
		return fmt.Sprint("NVRTC error ", result)
	}
	var name func(int32) string
	purego.RegisterFunc(&name, fn)
	return name(result)
}
