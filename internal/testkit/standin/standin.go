// Package standin builds a small C imitation of the CUDA driver, so that tests
// without a GPU go through real dynamic loading and real foreign calls.
//
// It has two devices, whose memory is host memory. Commands run as they are
// enqueued, unless it is built with [Concurrent]. A graph's independent nodes run
// in a seeded, random order. The kernels that c/kernels.c lists are imitated, and
// the rest do nothing.
//
// It faults, as a GPU does at an illegal address, when it finds that nothing orders
// two commands that conflict, or that memory or a module was freed too early.
package standin

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
)

//go:embed c
var sources embed.FS

// Flags for Install.
const (
	// CUDA120 leaves out the functions that came after CUDA 12.0.
	CUDA120 = "-DCUDA_12_0"
	// NoPools makes devices that lack memory pools.
	NoPools = "-DPOOLS=0"
	// Mapping makes devices that can map pages of memory.
	Mapping = "-DMAPPING=1"
	// Concurrent makes streams run in the background and side by side. Kernels last as
	// long as they are told to, and commands and calls now and then take longer.
	Concurrent = "-DCONCURRENT=1"
)

// A Driver is one loaded copy of the stand-in, with its own state.
type Driver struct {
	Path string
	// Fail makes a function return code on its next times calls, after skip more
	// have succeeded. A code of 0 makes it succeed without doing anything.
	Fail func(function string, code cudaffi.Code, skip, times int32)
	// Calls counts the calls of a function so far.
	Calls func(function string) int32
	// Live counts the streams, events, pools, allocations, modules and graphs.
	Live func() int32
	// ContextRefs counts the references to a device's primary context.
	ContextRefs func(ordinal int32) int32
	// Priority is the priority that a stream was made with.
	Priority func(stream uintptr) int32
	// QueryMode is the thread's capture mode during the last cuStreamQuery.
	QueryMode func() int32
	// Seed restarts the random choices of order and timing.
	Seed func(seed uint64)
	// Fault says why the stand-in has faulted, or is empty.
	Fault func() string
}

// Always is a count of failures that no test uses up.
const Always = 1 << 30

// Install points GPUASYNC_LIBCUDA at a fresh stand-in until the test ends.
func Install(t testing.TB, flags ...string) *Driver {
	t.Helper()
	d := &Driver{Path: Build(t, flags...)}
	t.Setenv("GPUASYNC_LIBCUDA", d.Path)
	drv, err := cudaffi.Load()
	if err != nil {
		t.Fatal(err)
	}
	for name, fn := range map[string]any{
		"standin_fail": &d.Fail, "standin_calls": &d.Calls, "standin_live": &d.Live,
		"standin_refs": &d.ContextRefs, "standin_priority": &d.Priority, "standin_query_mode": &d.QueryMode,
		"standin_seed": &d.Seed, "standin_fault": &d.Fault,
	} {
		addr, err := drv.Symbol(name)
		if err != nil {
			t.Fatal(err)
		}
		purego.RegisterFunc(fn, addr)
	}
	return d
}

var built sync.Map // flags to the library's bytes

// Build writes the stand-in to a new file, which the loader treats as a new library.
func Build(t testing.TB, flags ...string) string {
	t.Helper()
	path, key := filepath.Join(t.TempDir(), "libcuda.so.1"), strings.Join(flags, " ")
	if library, ok := built.Load(key); ok {
		if err := os.WriteFile(path, library.([]byte), 0o700); err != nil {
			t.Fatal(err)
		}
		return path
	}
	Compile(t, Source, append([]string{"-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", path}, flags...)...)
	library, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	built.Store(key, library)
	return path
}

// Source is the whole stand-in, for Compile. With -DREAL_HEADER it takes its types
// and prototypes from cuda.h.
const Source = `
#include "types.h"
#include "core.c"
#include "memory.c"
#include "mapping.c"
#include "kernels.c"
#include "module.c"
#include "schedule.c"
#include "stream.c"
#include "command.c"
#include "graph.c"
#include "attributes.c"
#include "rows.c"
#include "interop.c"
`

// Compile runs the C compiler on source. Without a compiler it skips the test, or
// fails it if CI is true.
func Compile(t testing.TB, source string, flags ...string) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the stand-in driver is for Linux")
	}
	cc, err := exec.LookPath("cc")
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, sources); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(cc, append([]string{"-std=gnu11", "-Wall", "-I", filepath.Join(dir, "c"), "-x", "c", "-"}, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// Header is the path of the real cuda.h under CUDA_HOME. Without one it skips the test.
func Header(t testing.TB) string {
	t.Helper()
	if home := os.Getenv("CUDA_HOME"); home != "" {
		for _, pattern := range []string{"include/cuda.h", "targets/*/include/cuda.h"} {
			if found, _ := filepath.Glob(filepath.Join(home, pattern)); len(found) > 0 {
				return found[0]
			}
		}
	}
	t.Skip("CUDA_HOME has no cuda.h")
	return ""
}

// WantError fails the test unless err wraps each error in wants and holds each string.
func WantError(t testing.TB, err error, wants ...any) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %v", wants)
	}
	for _, want := range wants {
		if target, ok := want.(error); ok && !errors.Is(err, target) {
			t.Errorf("%q does not wrap %q", err, target)
		} else if !ok && !strings.Contains(err.Error(), fmt.Sprint(want)) {
			t.Errorf("%q does not say %q", err, want)
		}
	}
}
