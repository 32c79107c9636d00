package cuda

import (
	"errors"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/nvrtc"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func putDeviceRuntimeAt(t *testing.T, path string) {
	before := findDeviceRuntime
	t.Cleanup(func() { findDeviceRuntime = before })
	findDeviceRuntime = func(*nvrtc.Compiler) string { return path }
}

func linkingRig(t *testing.T) *rig {
	t.Helper()
	r := hopperRig(t)
	if r.fake != nil {
		putDeviceRuntimeAt(t, "lib/libcudadevrt.a")
	} else if compiler, _ := r.dev.gpu.compiler(); findDeviceRuntime(compiler) == "" {
		t.Skip("there is no toolkit with the device runtime")
	}
	return r
}

func (r *rig) nested(file string) driver.Source {
	switch code := r.file(file); {
	case strings.HasSuffix(file, ".cu"):
		r.needCompiler()
		return driver.Source{CUDA: string(code)}
	case strings.HasSuffix(file, ".ptx"):
		return driver.Source{PTX: string(code)}
	default:
		return driver.Source{Binary: code}
	}
}

var nestedForms = []string{"nested.cu", "nested.ptx", "nested.cubin", "nested.fatbin"}

func TestRelocatableCodeIsLinked(t *testing.T) {
	for _, file := range nestedForms {
		t.Run(file, func(t *testing.T) {
			r := linkingRig(t)
			r.module = r.load(r.nested(file))
			wantNames(r, r.module, "inner", "outer")
			wantResult(r, "outer", [4]uint32{100, 101, 102, 103})
			if r.fake != nil && r.fake.Calls("cuLinkComplete") != 1 || !r.function("outer").(*function).unfusable.Load() {
				t.Error("the module was not linked, or its kernels may be fused")
			}
		})
	}
}

func TestRelocatableCodeWithoutTheRuntime(t *testing.T) {
	for _, file := range nestedForms {
		t.Run(file, func(t *testing.T) {
			r := hopperRig(t)
			putDeviceRuntimeAt(t, "")
			if r.fake != nil { // as the driver does, leave out a kernel that lacks a function
				r.fake.Fail("cuModuleGetFunction", cudaffi.ErrNotFound, 0, 1)
			}
			_, err := r.dev.Load(r.nested(file))
			standin.WantError(t, err, driver.ErrCompile, errors.ErrUnsupported, "LaunchDevice", "CUDA_HOME", "-dlink")
		})
	}
}

func TestAHostLauncherWithoutTheRuntime(t *testing.T) {
	r := hopperRig(t)
	r.needCompiler()
	putDeviceRuntimeAt(t, "")
	if r.fake != nil {
		r.fake.Fail("cuModuleGetFunction", cudaffi.ErrNotFound, 0, 1)
	}
	m, err := r.dev.Load(driver.Source{CUDA: "__global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }"})
	if err == nil && r.fake == nil { // the driver left out only the host's function
		r.ok(m.Unload())
		return
	}
	standin.WantError(t, err, driver.ErrCompile, nvrtc.ErrHostCode)
}

func TestCodeThatNVCCLinkedNeedsNoRuntime(t *testing.T) {
	r := hopperRig(t)
	putDeviceRuntimeAt(t, "")
	r.module = r.load(r.nested("nested_linked.fatbin"))
	wantResult(r, "outer", [4]uint32{100, 101, 102, 103})
}

func TestAFunctionThatNothingDefines(t *testing.T) {
	r := linkingRig(t)
	const caller = "\n.extern .func absent();\n.visible .entry caller() { call absent, (); ret; }\n"
	_, err := r.dev.Load(driver.Source{PTX: string(r.file("nested.ptx")) + caller})
	standin.WantError(t, err, driver.ErrCompile, "link with", "absent")

	if r.fake != nil {
		r.fake.Fail("cuModuleGetFunction", cudaffi.ErrNotFound, 0, 1)
	}
	_, err = r.dev.Load(driver.Source{PTX: ptxHead + caller})
	standin.WantError(t, err, driver.ErrCompile, "absent")
}

func TestRuntimeFunctionsThatTheDriverSupplies(t *testing.T) {
	r := fakeRig(t)
	putDeviceRuntimeAt(t, "")
	wantNames(r, r.load(driver.Source{PTX: onlyOther + ".extern .func cudaGraphSetConditional();"}), "other")
}
