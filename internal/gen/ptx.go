package gen

// This file chooses the version that the PTX declares. A compiler declares its own, which every
// older driver refuses, whatever the code uses.

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/gpuasync/gpuasync/internal/image"
)

// ptxVersions are those worth declaring, oldest first, with the CUDA release whose driver first
// takes each. Every driver that the library supports takes the first two.
var ptxVersions = []struct{ ptx, cuda string }{
	{"7.8", ""}, {"8.0", ""}, {"8.1", "12.1"}, {"8.2", "12.2"}, {"8.3", "12.3"}, {"8.4", "12.4"},
	{"8.5", "12.5"}, {"8.6", "12.7"}, {"8.7", "12.8"}, {"8.8", "12.9"}, {"9.0", "13.0"},
}

var (
	versionLine = regexp.MustCompile(`(?m)^\.version .*`)
	releaseLine = regexp.MustCompile(`Cuda compilation tools, release [\d.]+, V([\d.]+)`)
)

func withVersion(ptx, version string) string {
	return versionLine.ReplaceAllLiteralString(ptx, ".version "+version)
}

// releaseOf is the version of the compiler that made the PTX, after a space, or empty.
func releaseOf(ptx string) string {
	if match := releaseLine.FindStringSubmatch(ptx); match != nil {
		return " " + match[1]
	}
	return ""
}

// stamp gives the PTX the version that was asked for, or else the oldest that the assembler takes
// it as. The notes say what a host needs beyond the oldest driver.
func stamp(ptx string, module *image.Module, cfg Config, ptxas assembler) (_ string, notes []string, _ error) {
	own := fmt.Sprintf("%d.%d", module.PTXVersion[0], module.PTXVersion[1])
	needsOwn := fmt.Sprintf("The PTX has version %s, so it needs a driver as new as this toolkit", own)
	switch {
	case ptxas.path == "" && cfg.PTXVersion != "":
		return "", nil, errors.New("-ptx-version needs the toolkit's ptxas, under CUDA_HOME or on PATH")
	case ptxas.path == "":
		return ptx, []string{needsOwn + "; install ptxas to have it lowered."}, nil
	}

	// The assembler and the driver supply some of the runtime's functions, such as cudaGraphSetConditional.
	var options []string
	if module.CallsDeviceRuntime() && ptxas.check(ptx) != nil {
		options = []string{"--compile-only"}
		notes = append(notes, "It calls the device runtime, so a host needs the toolkit's libcudadevrt to load it.")
	}
	if cfg.PTXVersion != "" {
		ptx = withVersion(ptx, cfg.PTXVersion)
		if err := ptxas.check(ptx, options...); err != nil {
			return "", nil, fmt.Errorf("the code is not valid as PTX %s: %w", cfg.PTXVersion, err)
		}
		return ptx, notes, nil
	}
	for _, version := range ptxVersions {
		if older := withVersion(ptx, version.ptx); ptxas.check(older, options...) == nil {
			if version.cuda != "" {
				notes = append(notes, fmt.Sprintf("It uses PTX %s, so it needs a driver for CUDA %s or later.", version.ptx, version.cuda))
			}
			return older, notes, nil
		}
	}
	if err := ptxas.check(ptx, options...); err != nil {
		return "", nil, fmt.Errorf("ptxas refuses the code for sm_%s; if it is for a later GPU, give -arch: %w", cfg.Arch, err)
	}
	return ptx, append(notes, needsOwn+"."), nil
}

// An assembler is ptxas, for one architecture.
type assembler struct{ path, arch string }

func (a assembler) check(ptx string, options ...string) error {
	dir, err := os.MkdirTemp("", "gpuasync-gen")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, "kernels.ptx"), []byte(ptx), 0o600); err != nil {
		return err
	}
	ptxas := exec.Command(a.path, append(options, "-arch=sm_"+a.arch, "-o", "kernels.cubin", "kernels.ptx")...)
	ptxas.Dir = dir
	if log, err := ptxas.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, log)
	}
	return nil
}
