package nvrtc

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// A Program is CUDA C++ to compile.
type Program struct {
	// Name labels Source in errors, and is its path in Headers.
	Name string
	// Source has been through image.Text.
	Source string
	// Headers holds the files that Source includes. It may be nil.
	Headers fs.FS
	// Instances are C++ names of kernels, which are instantiated if need be.
	Instances []string
	Options   []string
	// Arch is the GPU's compute capability (90 for 9.0), unless Options name a target.
	Arch int
}

// Output is a compiled program.
type Output struct {
	PTX string
	// Cubin is empty when the target was a virtual architecture.
	Cubin []byte
	// Symbols gives the symbol of each of Program.Instances.
	Symbols map[string]string
	// HostLaunches says that the program launches kernels and has host code. That was compiled for the
	// device, so the output may need the device runtime for no good reason.
	HostLaunches bool
	// job is the run of the compiler that succeeded.
	job job
}

// Compile builds p. An error wraps driver.ErrCompile, and carries the log.
func (c *Compiler) Compile(p Program) (Output, error) {
	for _, word := range slices.Concat(p.Options, p.Instances) {
		if strings.ContainsRune(word, 0) {
			return Output{}, fmt.Errorf("%w: the option or instance %q holds a NUL", driver.ErrCompile, word)
		}
	}
	options, err := c.options(p)
	if err := cmp.Or(err, checkDepth(p.Name, p.Source)); err != nil {
		return Output{}, fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	files := newIncludes(p.Headers, p.Options)
	j := job{name: p.Name, source: files.resolveIn(p.Name, p.Source), instances: p.Instances, options: options}

	out, err := c.build(j, files, true)
	if err == nil {
		return out, nil
	}
	// Code written for NVRTC may declare, in its own way, what the prelude does.
	if bare, bareErr := c.build(j, files, false); bareErr == nil {
		return bare, nil
	}
	return Output{}, fmt.Errorf("%w: %w", driver.ErrCompile, err)
}

func (c *Compiler) options(p Program) ([]string, error) {
	options := slices.Clone(p.Options)
	if !slices.ContainsFunc(options, NamesTarget) {
		target, err := c.target(int32(p.Arch))
		if err != nil {
			return nil, err
		}
		options = append(options, "--gpu-architecture="+target)
	}
	for _, dir := range c.includeDirs {
		options = append(options, "--include-path="+dir)
	}
	return options, nil
}

// NamesTarget reports whether a compiler option chooses the architecture.
func NamesTarget(option string) bool {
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
		return "", fmt.Errorf("%s is too new for this GPU (sm_%d); set GPUASYNC_LIBNVRTC to an older NVRTC", c.file, arch)
	case arch:
		return fmt.Sprintf("sm_%d", arch), nil
	}
	return fmt.Sprintf("compute_%d", best), nil
}

var (
	nestedLaunch = regexp.MustCompile(`device-side kernel launch could not be processed|requires separate compilation mode|` +
		`Unresolved extern function '\w*LaunchDevice`)
	// warpSize matches the declaration, or the assembler's refusal, of a variable that has the name of PTX's own constant.
	warpSize = regexp.MustCompile(`(?m)^(\.visible )?\.(global|const) [^=\n]* WARP_SZ\b|Parsing error near 'WARP_SZ'`)
)

const (
	relocatable = "--relocatable-device-code=true"
	// allOnDevice lets through the host's declarations, such as those of cuda.h, and
	// its plainer functions.
	allOnDevice = "--device-as-default-execution-space"
	// allowRedefinition is for the macros of the stand-ins, which libcu++ and users define again.
	allowRedefinition = "--diag-suppress=47"
	renameWarpSize    = "-DWARP_SZ=WARP_SZ_"
)

// build runs the compiler, again whenever its log shows a want that can be met.
func (c *Compiler) build(j job, files *includes, withPrelude bool) (Output, error) {
	j.headers = maps.Clone(standIns())
	j.options = append([]string{allowRedefinition}, j.options...)
	if withPrelude {
		j.options = append([]string{"--pre-include=" + prelude}, j.options...)
	}
	add := func(option string) (isNew bool) {
		if slices.Contains(j.options, option) {
			return false
		}
		j.options = slices.Concat(j.options, []string{option})
		return true
	}
	for hostLog := ""; ; {
		maps.Copy(j.headers, files.texts)
		out, log, err := c.run(j)
		switch missing := missingFile.FindStringSubmatch(log); {
		case (mentionsWarpSize(out.PTX) || mentionsWarpSize(log)) && add(renameWarpSize):
		case log == "":
			out.HostLaunches = hostLog != "" && (slices.Contains(j.options, relocatable) || strings.Contains(out.PTX, "LaunchDevice"))
			return out, err
		case missing != nil && files.addComputed(missing[1], missing[2]):
		case missing == nil && hostCode.MatchString(log) && add(allOnDevice):
			hostLog = log
		case missing == nil && nestedLaunch.MatchString(log) && add(relocatable):
		default:
			return out, c.explain(j, log, hostLog)
		}
	}
}

func mentionsWarpSize(text string) bool {
	return strings.Contains(text, "WARP_SZ") && warpSize.MatchString(text)
}
