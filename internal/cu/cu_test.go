package cu

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func load(t *testing.T, flags ...string) (*API, *standin.Driver) {
	t.Helper()
	fake := standin.Install(t, flags...)
	a, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	return a, fake
}

func TestLoadResolvesEverySymbolOnce(t *testing.T) {
	a, _ := load(t)
	for i, s := range symbols {
		if !a.has(symbol(i)) {
			t.Errorf("the stand-in lacks %s, so nothing checks it against cuda.h", s.name)
		}
	}
	if again, err := Load(); again != a || err != nil {
		t.Errorf("a second Load gave %p, %v; want %p", again, err, a)
	}
}

func TestAbsentSymbols(t *testing.T) {
	a, _ := load(t, standin.CUDA120)
	if a.CanListKernels() {
		t.Error("CUDA 12.0 claims to list kernels")
	}
	_, err := a.KernelNames(0)
	standin.WantError(t, err, cudaffi.ErrNotSupported, "cuModuleGetFunctionCount")

	standin.Install(t, "-DcuGraphLaunch=renamed")
	_, err = Load()
	standin.WantError(t, err, cudaffi.ErrOldDriver, "cuGraphLaunch")
}

func TestErrorsWrapTheCodeAndOneSentinel(t *testing.T) {
	a, fake := load(t)
	want := map[cudaffi.Code]error{
		1: driver.ErrDriver, 701: driver.ErrDriver, 2: driver.ErrOutOfMemory, 46: driver.ErrUnavailable,
		218: driver.ErrCompile, 700: driver.ErrDeviceLost, 719: driver.ErrDeviceLost,
	}
	for code, sentinel := range want {
		fake.Fail("cuStreamSynchronize", code, 0, 1)
		err := a.Sync(0)
		standin.WantError(t, err, code, sentinel, "cuStreamSynchronize")
		for _, other := range want {
			if !errors.Is(other, sentinel) && errors.Is(err, other) {
				t.Errorf("%v also wraps %v", err, other)
			}
		}
	}
}

func TestPageableCopies(t *testing.T) {
	a, _ := load(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, err := a.RetainContext(0)
	if err = errors.Join(err, a.SetContext(ctx)); err != nil {
		t.Fatal(err)
	}
	sent, got := []byte("there and back"), make([]byte, 14)
	addr, err := a.Alloc(len(sent))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(a.UploadPageable(addr, sent), a.DownloadPageable(got, addr), a.Free(addr)); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %q, %v", got, err)
	}
}

// The stand-in defines every symbol, and other tests call it through the wrappers.
// Compiled against cuda.h, it shows that the names and signatures are the real ones.
func TestAgainstTheHeader(t *testing.T) {
	var (
		k KernelParams
		p poolProps
	)
	var source strings.Builder
	source.WriteString(standin.Source + "#include <stddef.h>\ntypedef CUDA_KERNEL_NODE_PARAMS_v2 K;\n")
	for expression, value := range map[string]uintptr{
		"sizeof(K)":                   unsafe.Sizeof(k),
		"offsetof(K, func)":           unsafe.Offsetof(k.Function),
		"offsetof(K, gridDimX)":       unsafe.Offsetof(k.Blocks),
		"offsetof(K, blockDimX)":      unsafe.Offsetof(k.Threads),
		"offsetof(K, sharedMemBytes)": unsafe.Offsetof(k.SharedBytes),
		"offsetof(K, kernelParams)":   unsafe.Offsetof(k.Args),

		"sizeof(CUmemPoolProps)":                  unsafe.Sizeof(p),
		"offsetof(CUmemPoolProps, allocType)":     unsafe.Offsetof(p.allocType),
		"offsetof(CUmemPoolProps, location.type)": unsafe.Offsetof(p.locationType),
		"offsetof(CUmemPoolProps, location.id)":   unsafe.Offsetof(p.locationID),

		"sizeof(CUmemAllocationProp)":                             unsafe.Sizeof(allocationProps{}),
		"offsetof(CUmemAllocationProp, location.id)":              unsafe.Offsetof(allocationProps{}.locationID),
		"CU_MEM_ACCESS_FLAGS_PROT_READWRITE":                      accessReadWrite,
		"CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": uintptr(MappingSupported),

		"sizeof(CUjit_option)": unsafe.Sizeof(int32(0)),
		"sizeof(CUdevice)":     unsafe.Sizeof(Device(0)),

		"CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X":                   uintptr(MaxBlockDimX),
		"CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z":                   uintptr(MaxBlockDimX + 2),
		"CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X":                    uintptr(MaxGridDimX),
		"CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z":                    uintptr(MaxGridDimX + 2),
		"CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING":                uintptr(UnifiedAddressing),
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR":          uintptr(ComputeMajor),
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR":          uintptr(ComputeMinor),
		"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": uintptr(MaxSharedOptIn),
		"CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED":            uintptr(PoolsSupported),

		"CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK":         uintptr(MaxThreadsPerBlock),
		"CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES":             uintptr(StaticSharedBytes),
		"CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": uintptr(MaxDynamicShared),
		"CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH":        uintptr(RequiredClusterWidth),

		"CU_POINTER_ATTRIBUTE_MEMORY_TYPE":      uintptr(PointerMemoryType),
		"CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL":   uintptr(PointerOrdinal),
		"CU_POINTER_ATTRIBUTE_RANGE_START_ADDR": uintptr(PointerRangeStart),
		"CU_POINTER_ATTRIBUTE_RANGE_SIZE":       uintptr(PointerRangeSize),
		"CU_MEMORYTYPE_DEVICE":                  DeviceMemoryType,

		"CU_MEMHOSTALLOC_PORTABLE":             hostPortable,
		"CU_MEMHOSTALLOC_DEVICEMAP":            hostDeviceMap,
		"CU_MEM_ALLOCATION_TYPE_PINNED":        allocationPinned,
		"CU_MEM_LOCATION_TYPE_DEVICE":          locationDevice,
		"CU_MEMPOOL_ATTR_RELEASE_THRESHOLD":    poolReleaseThreshold,
		"CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT": poolReservedNow,
		"CU_STREAM_NON_BLOCKING":               streamNonBlocking,
		"CU_EVENT_DISABLE_TIMING":              eventDisableTiming,
		"CU_JIT_ERROR_LOG_BUFFER":              jitErrorLog,
		"CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES":   jitErrorLogSize,
		"CU_STREAM_CAPTURE_MODE_RELAXED":       uintptr(captureRelaxed),
		"CU_STREAM_CAPTURE_STATUS_ACTIVE":      captureStatusActive,

		"CUDA_ERROR_INVALID_VALUE":           uintptr(cudaffi.ErrInvalidValue),
		"CUDA_ERROR_OUT_OF_MEMORY":           uintptr(cudaffi.ErrOutOfMemory),
		"CUDA_ERROR_STUB_LIBRARY":            uintptr(cudaffi.ErrStubLibrary),
		"CUDA_ERROR_NO_DEVICE":               uintptr(cudaffi.ErrNoDevice),
		"CUDA_ERROR_INVALID_DEVICE":          uintptr(cudaffi.ErrInvalidDevice),
		"CUDA_ERROR_NO_BINARY_FOR_GPU":       uintptr(cudaffi.ErrNoBinaryForGPU),
		"CUDA_ERROR_UNSUPPORTED_PTX_VERSION": uintptr(cudaffi.ErrUnsupportedPTXVersion),
		"CUDA_ERROR_NOT_FOUND":               uintptr(cudaffi.ErrNotFound),
		"CUDA_ERROR_NOT_READY":               uintptr(cudaffi.ErrNotReady),
		"CUDA_ERROR_ILLEGAL_ADDRESS":         uintptr(cudaffi.ErrIllegalAddress),
		"CUDA_ERROR_LAUNCH_FAILED":           uintptr(cudaffi.ErrLaunchFailed),
		"CUDA_ERROR_NOT_SUPPORTED":           uintptr(cudaffi.ErrNotSupported),
	} {
		fmt.Fprintf(&source, "_Static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	standin.Compile(t, source.String(), "-fsyntax-only", "-DREAL_HEADER", "-Werror=missing-prototypes",
		"-I", filepath.Dir(standin.Header(t)))
}
