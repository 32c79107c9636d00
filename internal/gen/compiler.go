package gen

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// A compiler is NVRTC or nvcc, for one architecture.
type compiler interface {
	name() string
	// ptx gives the PTX, and the symbols of the program's instances.
	ptx(nvrtc.Program) (nvrtc.Output, error)
	debugCubin(nvrtc.Program) ([]byte, error)
}

// compileWithEither tries NVRTC first, as that needs no host compiler.
func compileWithEither(runtimeCompiler *nvrtc.Compiler, program nvrtc.Program, cfg Config) (compiler, nvrtc.Output, error) {
	first := withNVRTC{runtimeCompiler, cfg.Arch}
	out, refusal := first.ptx(program)
	if refusal == nil && !out.HostLaunches {
		return first, steady(out), nil
	}
	hostCode := refusal == nil || errors.Is(refusal, nvrtc.ErrHostCode)

	second := nvcc{path: nvrtc.FindToolkit(runtimeCompiler).Command("nvcc"), dir: filepath.Dir(cfg.File), arch: cfg.Arch}
	switch {
	case second.path == "" && hostCode:
		return nil, out, fmt.Errorf("%s has host code, which needs nvcc and a C++ compiler; install them, and set CUDA_HOME to the toolkit", program.Name)
	case second.path == "":
		return nil, out, fmt.Errorf("%w\nnvcc takes more files than NVRTC does, but is neither under CUDA_HOME nor on PATH", refusal)
	}
	out, err := second.ptx(program)
	switch {
	case err == nil:
		return second, steady(out), nil
	case hostCode:
		return nil, out, err
	}
	return nil, out, fmt.Errorf("%w\n\nNVRTC refuses it too: %w", err, refusal)
}

type withNVRTC struct {
	*nvrtc.Compiler
	arch string
}

func (withNVRTC) name() string { return "NVRTC" }

func (c withNVRTC) ptx(p nvrtc.Program) (nvrtc.Output, error) {
	p.Options = slices.Concat(p.Options, []string{"--gpu-architecture=compute_" + c.arch})
	return c.Compile(p)
}

func (c withNVRTC) debugCubin(p nvrtc.Program) ([]byte, error) {
	p.Options = slices.Concat(p.Options, []string{"--gpu-architecture=sm_" + c.arch, "--device-debug"})
	out, err := c.Compile(p)
	return out.Cubin, err
}

// steady makes the output the same from one run, and one directory, to another.
func steady(out nvrtc.Output) nvrtc.Output {
	out.PTX = withSteadyNames(out.PTX)
	for name, symbol := range out.Symbols {
		out.Symbols[name] = withSteadyNames(symbol)
	}
	return out
}

// unitScope matches the start of a name that the compiler gives to a file's own scope: the name's
// length, its kind, a hash of the file's path, and the length of the file's name.
var unitScope = regexp.MustCompile(`(\d{2,3})(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}_(\d+)_`)

// withSteadyNames gives fixed names to the scopes of what is static or in an anonymous namespace.
// The compiler's names for them hold hashes, and may hold its process id.
func withSteadyNames(text string) string {
	var result strings.Builder
	for {
		at := unitScope.FindStringSubmatchIndex(text)
		if at == nil {
			return result.String() + text
		}
		start, digits, kind := at[2], text[at[2]:at[3]], text[at[4]:at[5]]
		// Unless the file's name is long, a third digit is the end of the name before.
		const longName = 40
		if fileName, _ := strconv.Atoi(text[at[6]:at[7]]); len(digits) == 3 && (fileName < longName || digits[0] > '2') {
			start, digits = start+1, digits[1:]
		}
		length, _ := strconv.Atoi(digits)
		fmt.Fprintf(&result, "%s%d%s0", text[:start], len(kind)+1, kind)
		text = text[min(at[3]+length, len(text)):]
	}
}
