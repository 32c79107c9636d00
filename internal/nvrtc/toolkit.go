package nvrtc

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A Toolkit is the directories that may hold parts of a CUDA toolkit, best first.
// Package managers split one over several.
type Toolkit []string

// FindToolkit looks around the NVRTC in use, whose version the other parts should
// share, and then where a toolkit usually is. c may be nil.
func FindToolkit(c *Compiler) Toolkit {
	var roots Toolkit
	if c != nil && c.file != "" {
		dir := filepath.Dir(c.file)
		roots = append(roots,
			filepath.Join(dir, ".."),
			filepath.Join(dir, "../.."), // from bin/x64, or Debian's lib/x86_64-linux-gnu
			// pip has a package for each part.
			filepath.Join(dir, "../../cuda_runtime"), filepath.Join(dir, "../../cuda_cccl"))
	}
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if root, err := filepath.Abs(os.Getenv(variable)); err == nil && os.Getenv(variable) != "" {
			roots = append(roots, root)
		}
	}
	for _, pattern := range usualRoots() {
		found, _ := filepath.Glob(pattern)
		slices.Reverse(found) // the newest first
		roots = append(roots, found...)
	}
	return roots
}

// dirsHolding lists each root's subdirectories that have the file. They may be patterns.
func (t Toolkit) dirsHolding(file string, subdirs ...string) (dirs []string) {
	for _, root := range t {
		for _, sub := range subdirs {
			found, _ := fs.Glob(os.DirFS(root), path.Join(sub, file))
			for _, match := range found {
				dirs = append(dirs, filepath.Join(root, strings.TrimSuffix(match, file)))
			}
		}
	}
	return dirs
}

// find is the path of the first such file, or empty.
func (t Toolkit) find(file string, subdirs ...string) string {
	if dirs := t.dirsHolding(file, subdirs...); len(dirs) > 0 {
		return filepath.Join(dirs[0], file)
	}
	return ""
}

// DeviceRuntime is the path of the library that kernels need to launch kernels, or empty.
func (t Toolkit) DeviceRuntime() string {
	return t.find(deviceRuntime, append([]string{"lib/*-linux-gnu"}, libraryDirs...)...)
}

// Command is the path of a program such as nvcc, in the toolkit or else on PATH. It may be empty.
func (t Toolkit) Command(name string) string {
	if path := cmp.Or(t.find(name, "bin"), t.find(name+".exe", "bin")); path != "" {
		path, _ = filepath.EvalSymlinks(path) // nvcc looks for its parts beside the name that it is run by
		return path
	}
	path, _ := exec.LookPath(name)
	return path
}

// includeDirs are where nvcc looks for the runtime's headers and for libcu++.
func (t Toolkit) includeDirs() []string {
	runtime := t.dirsHolding("cuda_runtime.h", "include", "targets/*/include")
	libcu := t.dirsHolding("cuda/std/version", "include/cccl", "include", "targets/*/include/cccl", "targets/*/include")
	return slices.Compact(slices.Concat(runtime[:min(len(runtime), 1)], libcu[:min(len(libcu), 1)]))
}
