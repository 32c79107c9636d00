package gen

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// nvcc is the toolkit's compiler, which takes host code too.
type nvcc struct {
	// dir is the source's directory. The compiler runs there, so that the paths that assertions put in the PTX are relative.
	path, dir, arch string
}

var errNVCC = errors.New("nvcc failed")

func (nvcc) name() string { return "nvcc" }

// instanceVariable is a variable that holds the address of an instance. That has the compiler
// instantiate the template, and shows its symbol.
var instanceVariable = regexp.MustCompile(`(?m)^.*\bgpuasync_gen_instance_(\d+) = ([\w$]+);\n`)

func (c nvcc) ptx(p nvrtc.Program) (nvrtc.Output, error) {
	ptx, err := c.run(p, "-ptx", "-arch=compute_"+c.arch)
	if err != nil {
		return nvrtc.Output{}, err
	}
	text := strings.ReplaceAll(string(ptx), "\r\n", "\n")
	out := nvrtc.Output{PTX: instanceVariable.ReplaceAllLiteralString(text, ""), Symbols: map[string]string{}}
	for _, match := range instanceVariable.FindAllStringSubmatch(text, len(p.Instances)) {
		if i, _ := strconv.Atoi(match[1]); i < len(p.Instances) {
			out.Symbols[p.Instances[i]] = match[2]
		}
	}
	return out, nil
}

func (c nvcc) debugCubin(p nvrtc.Program) ([]byte, error) {
	return c.run(p, "-cubin", "-arch=sm_"+c.arch, "--device-debug")
}

// run compiles a copy of the source, which is plain text and has a name that is safe in the shell
// commands that nvcc runs.
func (c nvcc) run(p nvrtc.Program, options ...string) ([]byte, error) {
	temp, err := os.MkdirTemp("", "gpuasync-gen")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temp)
	source := fmt.Sprintf("#line 1 %q\n%s\n\n", p.Name, p.Source)
	for i, instance := range p.Instances {
		source += fmt.Sprintf("__device__ void *gpuasync_gen_instance_%d = (void *)%s;\n", i, instance)
	}
	input, output := filepath.Join(temp, "gpuasync_input.cu"), filepath.Join(temp, "output")
	if err := os.WriteFile(input, []byte(source), 0o600); err != nil {
		return nil, err
	}
	command := exec.Command(c.path, slices.Concat(c.withIncludeDirs(p.Options), c.hostOptions(), options, []string{"-o", output, input})...)
	command.Dir = c.dir
	if log, err := command.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %w\n%s", errNVCC, err, strings.TrimSpace(strings.ReplaceAll(string(log), input, p.Name)))
	}
	return os.ReadFile(output)
}

// hostOptions have the preprocessor find the headers beside the source, and keep the toolkit's place
// out of the assertions in its headers.
func (c nvcc) hostOptions() []string {
	if runtime.GOOS == "windows" {
		return []string{"-I."}
	}
	toolkit := filepath.Dir(filepath.Dir(c.path))
	return []string{"-Xcompiler", "-iquote.,-idirafter.", "-Xcompiler", strconv.Quote("-fmacro-prefix-map=" + toolkit + "=cuda")}
}

// withIncludeDirs adds each relative include directory as seen from the working directory, where
// NVRTC also looks after the source's own.
func (c nvcc) withIncludeDirs(options []string) []string {
	options = slices.Clone(options)
	sourceDir, _ := filepath.Abs(c.dir)
	for _, dir := range nvrtc.IncludeDirs(options) {
		absolute, _ := filepath.Abs(dir)
		if relative, err := filepath.Rel(sourceDir, absolute); err == nil && !filepath.IsAbs(dir) {
			options = append(options, "-I"+relative)
		}
	}
	return options
}
