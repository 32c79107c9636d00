// Package gen makes Go code with a typed method for each kernel of a CUDA C++ file.
//
// It compiles the file twice: to the PTX that the code embeds, and to a cubin with
// debug information, from which it reads the names and types of the parameters. The
// compiler is NVRTC or, for a file that NVRTC refuses, nvcc.
package gen

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

// Config says what to generate.
type Config struct {
	// File is the path of the CUDA C++ source.
	File string
	// Package and Type name the Go package and the type that has the methods.
	Package, Type string
	// Arch is the oldest architecture to run on, such as "75" or "90a".
	Arch string
	// PTXVersion is the version to declare, such as "7.8". If empty, it is the oldest that will do.
	PTXVersion string
	// Kernels are C++ names, each after an optional "Method=". Templates are instantiated.
	Kernels []string
	// Params are the scalars to take as a graph.Param, each as "Method.parameter".
	Params []string
	// Signals are the pointers to take as an *ops.Signal, named likewise.
	Signals []string
	// Options go to the compiler.
	Options []string
}

// A File is one file of the output, for the package's directory.
type File struct {
	Name string
	Data []byte
}

// Output is what Generate makes.
type Output struct {
	// Files are the PTX and the Go code.
	Files []File
	// Notes say which compiler made them, and what a host needs to load them.
	Notes []string
}

// Generate's output depends only on cfg, the source with its headers, and the toolkit's version.
func Generate(runtimeCompiler *nvrtc.Compiler, cfg Config) (Output, error) {
	if err := cfg.check(); err != nil {
		return Output{}, err
	}
	program, err := cfg.program()
	if err != nil {
		return Output{}, err
	}
	toolkit := nvrtc.FindToolkit(runtimeCompiler)

	// NVRTC comes first, as it needs no host compiler.
	out, refusal := generateWith(withNVRTC{runtimeCompiler, cfg.Arch}, toolkit, program, cfg)
	if !errors.Is(refusal, driver.ErrCompile) {
		return out, refusal
	}
	path, hostCode := toolkit.Command("nvcc"), errors.Is(refusal, nvrtc.ErrHostCode)
	switch {
	case path == "" && hostCode:
		return out, fmt.Errorf("%s has host code, which needs nvcc and a C++ compiler; install them, and set CUDA_HOME to the toolkit", program.Name)
	case path == "":
		return out, fmt.Errorf("%w\nnvcc takes more files than NVRTC does, but is neither under CUDA_HOME nor on PATH", refusal)
	}
	out, err = generateWith(nvcc{path: path, dir: filepath.Dir(cfg.File), arch: cfg.Arch}, toolkit, program, cfg)
	if errors.Is(err, errNVCC) && !hostCode {
		err = fmt.Errorf("%w\n\nNVRTC refuses it too: %w", err, refusal)
	}
	return out, err
}

func generateWith(compiler compiler, toolkit nvrtc.Toolkit, program nvrtc.Program, cfg Config) (Output, error) {
	out, err := compiler.ptx(program)
	if err != nil {
		return Output{}, err
	}
	out = steady(out)
	module, err := image.ParsePTX(out.PTX)
	if err != nil {
		return Output{}, err
	}
	kernels, err := nameKernels(module.Kernels, cfg.Kernels, out.Symbols)
	if err != nil {
		return Output{}, err
	}
	if len(kernels) == 0 {
		return Output{}, fmt.Errorf("%s has no kernels; ask for an instance of a template with -kernel 'name<float, 2>'", program.Name)
	}
	ptx, notes, err := stamp(out.PTX, module, cfg, assembler{toolkit.Command("ptxas"), cfg.Arch})
	if err != nil {
		return Output{}, err
	}
	declared, err := declarations(compiler, program, kernels)
	if err != nil {
		return Output{}, fmt.Errorf("read the types from a debug build: %w", err)
	}

	stem := stemOf(cfg.File)
	b := &binding{Package: cfg.Package, Type: cfg.Type, Source: program.Name, PTXFile: stem + ".ptx"}
	b.Notes = append([]string{fmt.Sprintf("Compiled by %s%s for sm_%s.", compiler.name(), releaseOf(ptx), cfg.Arch)}, notes...)
	if err := b.addKernels(kernels, declared, cfg); err != nil {
		return Output{}, err
	}
	code, err := b.render()
	if err != nil {
		return Output{}, err
	}
	return Output{Files: []File{{b.PTXFile, []byte(ptx)}, {stem + ".go", code}}, Notes: b.Notes}, nil
}

func (cfg Config) check() error {
	switch {
	case !token.IsIdentifier(cfg.Package):
		return fmt.Errorf("the package %q is not a Go identifier", cfg.Package)
	case !token.IsIdentifier(cfg.Type):
		return fmt.Errorf("the type %q is not a Go identifier", cfg.Type)
	case !regexp.MustCompile(`^\d+[af]?$`).MatchString(cfg.Arch):
		return fmt.Errorf("the architecture %q is not of the form 75 or 90a", cfg.Arch)
	case !regexp.MustCompile(`^(\d+\.\d+)?$`).MatchString(cfg.PTXVersion):
		return fmt.Errorf("the PTX version %q is not of the form 7.8", cfg.PTXVersion)
	case slices.ContainsFunc(cfg.Options, nvrtc.NamesTarget):
		return errors.New("give the architecture with -arch, not as an option for the compiler")
	}
	return nil
}

// program reads the source.
func (cfg Config) program() (p nvrtc.Program, err error) {
	if info, err := os.Stat(cfg.File); err == nil && info.Size() > image.MaxBytes {
		return p, fmt.Errorf("%s is over the limit of %d MiB", cfg.File, image.MaxBytes>>20)
	}
	data, err := os.ReadFile(cfg.File)
	if err != nil {
		return p, err
	}
	// Only the base name is used, since assertions put it in the PTX.
	p = nvrtc.Program{Name: filepath.Base(cfg.File), Headers: around(filepath.Dir(cfg.File)), Options: cfg.Options}
	if p.Source, err = image.Text(string(data)); err != nil {
		return p, fmt.Errorf("%s: %w", cfg.File, err)
	}
	for _, request := range cfg.Kernels {
		if _, name := splitRequest(request); strings.HasSuffix(name, ">") {
			p.Instances = append(p.Instances, name)
		}
	}
	return p, nil
}

// around is the files relative to a directory. Unlike os.DirFS, it follows "..".
type around string

func (dir around) Open(name string) (fs.File, error) {
	return os.Open(filepath.Join(string(dir), name))
}

// stemOf names the output with only what the go command and embed take literally.
func stemOf(file string) string {
	name := strings.TrimSuffix(filepath.Base(file), filepath.Ext(file))
	name = regexp.MustCompile(`[^\pL\pN-]+`).ReplaceAllString(name, "_")
	return cmp.Or(strings.Trim(name, "_-"), "kernels") + "_gen"
}
