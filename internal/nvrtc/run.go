package nvrtc

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/gpuasync/gpuasync/internal/cu"
)

// A job is the whole input of one run of the compiler.
type job struct {
	name, source string
	// headers are found by their exact names, before any directory is searched.
	headers   map[string]string
	instances []string
	options   []string
}

// run compiles once. If the code is at fault, log says how.
func (c *Compiler) run(j job) (out Output, log string, err error) {
	var names, texts []string
	for _, name := range slices.Sorted(maps.Keys(j.headers)) {
		names, texts = append(names, name), append(texts, j.headers[name])
	}
	var program uintptr
	if err := c.call("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(cu.CString(j.source))), uintptr(unsafe.Pointer(cu.CString(j.name))),
		uintptr(len(names)), uintptr(cStrings(texts)), uintptr(cStrings(names))); err != nil {
		return out, "", err
	}
	defer func() { _ = c.call("nvrtcDestroyProgram", uintptr(unsafe.Pointer(&program))) }()
	for _, instance := range j.instances {
		if err := c.call("nvrtcAddNameExpression", program, uintptr(unsafe.Pointer(cu.CString(instance)))); err != nil {
			return out, "", fmt.Errorf("instance %q: %w", instance, err)
		}
	}

	compile := func() {
		err = c.call("nvrtcCompileProgram", program, uintptr(len(j.options)), uintptr(cStrings(j.options)))
	}
	if err := keepingSignals(compile); err != nil {
		return out, "", err
	}
	if err != nil {
		text, _ := c.read(program, "nvrtcGetProgramLog") // without it, the error still stands
		return out, strings.TrimRight(string(text), "\x00\n"), err
	}
	out, err = c.collect(program, j.instances)
	out.job = j
	return out, "", err
}

func (c *Compiler) collect(program uintptr, instances []string) (Output, error) {
	out := Output{Symbols: map[string]string{}}
	for _, instance := range instances {
		var symbol *byte
		if err := c.call("nvrtcGetLoweredName", program, uintptr(unsafe.Pointer(cu.CString(instance))), uintptr(unsafe.Pointer(&symbol))); err != nil {
			return out, fmt.Errorf("instance %q: %w", instance, err)
		}
		out.Symbols[instance] = cu.GoString(symbol)
	}
	ptx, err := c.read(program, "nvrtcGetPTX")
	if err != nil {
		return out, err
	}
	out.PTX = strings.TrimRight(string(ptx), "\x00")
	out.Cubin, err = c.read(program, "nvrtcGetCUBIN")
	return out, err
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

// cStrings returns a C array of copies of the strings, in Go memory.
func cStrings(strs []string) unsafe.Pointer {
	array := make([]*byte, len(strs)+1)
	for i, s := range strs {
		array[i] = cu.CString(s)
	}
	return unsafe.Pointer(&array[0])
}
