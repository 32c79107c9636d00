package nvrtc

import (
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
	if err != nil {
		return Output{}, fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	files := newIncludes(p.Headers, p.Options)
	j := job{name: p.Name, source: files.resolveIn(p.Name, p.Source), instances: p.Instances, options: options}

	out, err := c.build(j, files, true)
	if err == nil {
		return out, nil
	}
	// Code written for NVRTC may declare, in its own way, what the C headers do.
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
	missingFile  = regexp.MustCompile(`(?m)^(?:(.*)\(\d+\): )?.*(?:cannot|could not) open source file "([^"]+)"`)
	hostCode     = regexp.MustCompile(`not allowed in JIT mode`)
	nestedLaunch = regexp.MustCompile(`device-side kernel launch could not be processed|requires separate compilation mode`)
)

const (
	relocatable = "--relocatable-device-code=true"
	// allOnDevice lets through the host's declarations, such as those of cuda.h, and
	// its plainer functions.
	allOnDevice = "--device-as-default-execution-space"
)

// build runs the compiler, again whenever its log shows a want that can be met.
func (c *Compiler) build(j job, files *includes, likeNVCC bool) (Output, error) {
	j.headers = map[string]string{}
	if likeNVCC {
		j.headers = maps.Clone(cHeaders())
		j.options = append([]string{"--pre-include=" + prelude}, j.options...)
	}
	add := func(option string) (isNew bool) {
		if isNew = !slices.Contains(j.options, option); isNew {
			j.options = slices.Concat(j.options, []string{option})
		}
		return isNew
	}
	for {
		maps.Copy(j.headers, files.texts)
		out, log, err := c.run(j)
		switch missing := missingFile.FindStringSubmatch(log); {
		case log == "":
			return out, err
		case missing != nil && files.addComputed(missing[1], missing[2]):
		case missing != nil:
			return out, fmt.Errorf("%w\n%s\n%s", err, log, c.headerRemedy())
		case hostCode.MatchString(log) && add(allOnDevice):
		case nestedLaunch.MatchString(log) && add(relocatable):
		case slices.Contains(j.options, allOnDevice):
			return out, fmt.Errorf("%w\n%s\n%s", err, log, HostCodeRemedy)
		default:
			return out, fmt.Errorf("%w\n%s", err, log)
		}
	}
}

// HostCodeRemedy is for failures that may come from host code taken as device code.
const HostCodeRemedy = "all of a file is compiled for the device, so put any host code and its headers inside #ifndef __CUDACC_RTC__"

func (c *Compiler) headerRemedy() string {
	where := "no CUDA headers were found"
	if len(c.includeDirs) > 0 {
		where = "CUDA's headers were sought in " + strings.Join(c.includeDirs, " and ")
	}
	return where + ": if this is one, install the toolkit's (its cudart, crt and cccl packages) and set CUDA_HOME; " +
		"give your own in Source.Headers; " + HostCodeRemedy
}
