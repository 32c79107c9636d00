package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"go/build"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuasync/gpuasync/internal/gen"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
)

const genUsage = `usage: gpuasync gen [flags] FILE.cu [-- compiler options]

Writes FILE_gen.ptx, and FILE_gen.go with a typed method for each kernel.
It needs NVRTC, and nvcc for a file that NVRTC refuses, but no GPU.

`

func runGen(args []string, stderr io.Writer) error {
	cfg, dir, err := parseGen(args, stderr)
	if err != nil {
		return err
	}
	compiler, err := nvrtc.Open()
	if err != nil {
		return err
	}
	out, err := gen.Generate(compiler, cfg)
	if err != nil {
		return err
	}
	for _, file := range out.Files {
		if err := os.WriteFile(filepath.Join(dir, file.Name), file.Data, 0o666); err != nil {
			return err
		}
	}
	fmt.Fprintf(stderr, "%s: %s\n", cfg.File, strings.Join(out.Notes, " "))
	return nil
}

func parseGen(args []string, stderr io.Writer) (cfg gen.Config, dir string, err error) {
	fs := flag.NewFlagSet("gpuasync gen", flag.ContinueOnError)
	fs.SetOutput(stderr)
	fs.Usage = func() {
		fmt.Fprint(stderr, genUsage)
		fs.PrintDefaults()
	}
	repeated := func(list *[]string) func(string) error {
		return func(value string) error { *list = append(*list, value); return nil }
	}
	fs.StringVar(&dir, "dir", ".", "the `directory` to write in")
	fs.StringVar(&cfg.Package, "package", "", "the Go package's `name` (default: the one in the directory, or main)")
	fs.StringVar(&cfg.Type, "type", "Kernels", "the `name` of the type that has the methods")
	fs.StringVar(&cfg.Arch, "arch", "75", "the oldest compute `capability` to run on, as in sm_75")
	fs.StringVar(&cfg.PTXVersion, "ptx-version", "", "the PTX `version` to declare (default: the oldest from 7.8 on that the code allows)")
	fs.Func("kernel", "instantiate a template or name a method, as `[Method=]name`; may be repeated", repeated(&cfg.Kernels))
	fs.Func("param", "take the scalar `Method.name` as a graph.Param; may be repeated", repeated(&cfg.Params))
	fs.Func("signal", "take the pointer `Method.name` as an *ops.Signal; may be repeated", repeated(&cfg.Signals))
	switch err := fs.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return cfg, dir, err
	case err != nil:
		return cfg, dir, errUsage
	case fs.NArg() == 0 || fs.NArg() > 1 && fs.Arg(1) != "--":
		fmt.Fprintln(stderr, "give one file, after the flags")
		fs.Usage()
		return cfg, dir, errUsage
	}
	cfg.File, cfg.Options = fs.Arg(0), fs.Args()[min(fs.NArg(), 2):]
	existing, _ := build.ImportDir(dir, 0) // it has no name if there are no Go files
	cfg.Package = cmp.Or(cfg.Package, existing.Name, "main")
	return cfg, dir, nil
}
