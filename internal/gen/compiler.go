package gen

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// A compiler is NVRTC or nvcc, for one architecture.
type compiler interface {
	name() string
	// ptx gives the PTX, and the symbols of the program's instances.
	ptx(nvrtc.Program) (nvrtc.Output, error)
	debugCubin(nvrtc.Program) ([]byte, error)
}

type withNVRTC struct {
	*nvrtc.Compiler
	arch string
}

func (withNVRTC) name() string { return "NVRTC" }

func (c withNVRTC) ptx(p nvrtc.Program) (nvrtc.Output, error) {
	p.Options = slices.Concat(p.Options, []string{"--gpu-architecture=compute_" + c.arch})
	out, err := c.Compile(p)
	if out.HostLaunches {
		err = fmt.Errorf("%w: %w", driver.ErrCompile, nvrtc.ErrHostCode)
	}
	return out, err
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
