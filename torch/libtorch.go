package torch

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/devctx"
)

const libtorchVariable = "GPUASYNC_LIBTORCH"

// hiddenSettings are variables that libtorch must not see. All but the last change when its
// allocator releases memory, which allocator.go relies on. signature.go replaces the last.
var hiddenSettings = []string{"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING", "AOTI_RUNTIME_CHECK_INPUTS"}

// libtorch is the part of PyTorch's stable C interface that makes and reads tensors.
type libtorch struct {
	sharedLibrary
	description string // its path and version
	dtypeCodes  map[string]int32

	emptyStrided, deleteTensor, copyTensor                            function
	getData, getDtype, getRank, getSizes, getDeviceType, isContiguous function
	lastError                                                         function // from 2.13 on
}

// PyTorch's codes for kinds of device.
const cpuType, cudaType = 0, 1

// loaded is the process's libtorch. There can be only one, and it is never unloaded.
var loaded struct {
	sync.Mutex
	lib *libtorch
}

func loadLibtorch() (*libtorch, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.lib != nil {
		return loaded.lib, nil
	}
	path := os.Getenv(libtorchVariable)
	if info, err := os.Stat(path); path == "" || err == nil && info.IsDir() {
		path = filepath.Join(path, "libtorch.so")
	}
	// conda links to libtorch from site-packages, and what that needs lies beside the real file.
	if target, err := filepath.EvalSymlinks(path); err == nil && filepath.Base(path) != path {
		path = target
	}
	for _, variable := range hiddenSettings {
		hideFromC(variable)
	}
	lib, err := openLibtorch(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; set %s to the lib folder of the PyTorch that exported the model, 2.10 or later, such as site-packages/torch/lib",
			ErrNoLibtorch, err, libtorchVariable)
	}
	loaded.lib = lib
	return lib, nil
}

func openLibtorch(path string) (*libtorch, error) {
	// A package uses symbols of libraries that it does not name, such as the CUDA runtime's.
	shared, err := openShared(path, true)
	if err != nil {
		return nil, err
	}
	b := binder{lookUp: shared.lookUp}
	lib := &libtorch{
		sharedLibrary: shared, dtypeCodes: map[string]int32{},
		emptyStrided: b.need("aoti_torch_empty_strided"), deleteTensor: b.need("aoti_torch_delete_tensor_object"),
		copyTensor: b.need("aoti_torch_copy_"), getData: b.need("aoti_torch_get_data_ptr"),
		getDtype: b.need("aoti_torch_get_dtype"), getRank: b.need("aoti_torch_get_dim"), getSizes: b.need("aoti_torch_get_sizes"),
		getDeviceType: b.need("aoti_torch_get_device_type"), isContiguous: b.need("aoti_torch_is_contiguous"),
		lastError: b.optional("torch_exception_get_what_without_backtrace"),
	}
	abiVersion := b.need("aoti_torch_abi_version")
	for _, dtype := range dtypes {
		if code := b.need("aoti_torch_dtype_" + dtype); b.err == nil {
			lib.dtypeCodes[dtype] = code.call()
		}
	}
	if b.err != nil {
		return nil, b.err
	}
	version, _, _ := purego.SyscallN(abiVersion.address)
	lib.description = fmt.Sprintf("%s, of PyTorch %d.%d", path, uint64(version)>>56, uint64(version)>>48&0xff)
	return lib, nil
}

// call makes an error of a function's failure.
//
//go:uintptrescapes
func (lib *libtorch) call(f function, args ...uintptr) error {
	if f.call(args...) != 0 {
		return failure(f, lib.lastError.text())
	}
	return nil
}

// failure is the error of a call to PyTorch, which gave reason or else printed one.
func failure(f function, reason string) error {
	if reason = strings.TrimSpace(reason); reason == "" {
		reason = "PyTorch printed the reason on standard error"
	}
	return fmt.Errorf("%w: %s: %s", devctx.ErrDriver, f.name, reason)
}

// A place is a device in PyTorch's terms.
type place struct{ deviceType, ordinal int }

// A handle is an AtenTensorHandle, a reference to a tensor of PyTorch's.
type handle uintptr

// newTensor allocates a tensor with no gaps. Like the other calls here, it takes Go's int
// for int64_t: libtorch is only for 64-bit processors.
func (lib *libtorch) newTensor(l layout, at place) (h handle, err error) {
	strides := l.strides()
	err = lib.call(lib.emptyStrided, uintptr(len(l.shape)),
		uintptr(unsafe.Pointer(unsafe.SliceData(l.shape))), uintptr(unsafe.Pointer(unsafe.SliceData(strides))),
		uintptr(lib.dtypeCodes[l.dtype]), uintptr(at.deviceType), uintptr(at.ordinal), uintptr(unsafe.Pointer(&h)))
	return h, err
}

func (lib *libtorch) release(handles ...handle) {
	for _, h := range handles {
		if h != 0 {
			lib.deleteTensor.call(uintptr(h))
		}
	}
}

// get calls a function that gives one property of a tensor.
func get[T bool | int32 | int | uintptr](lib *libtorch, f function, h handle) (value T, err error) {
	err = lib.call(f, uintptr(h), uintptr(unsafe.Pointer(&value)))
	return value, err
}

func (lib *libtorch) addressOf(h handle) (uintptr, error) { return get[uintptr](lib, lib.getData, h) }

func (lib *libtorch) layoutOf(h handle) (layout, error) {
	code, errDtype := get[int32](lib, lib.getDtype, h)
	rank, errRank := get[int](lib, lib.getRank, h)
	sizes, errSizes := get[uintptr](lib, lib.getSizes, h)
	if err := cmp.Or(errDtype, errRank, errSizes); err != nil {
		return layout{}, err
	}
	l := layout{fmt.Sprintf("dtype %d ", code), slices.Clone(foreign[int](sizes, rank))}
	for dtype, its := range lib.dtypeCodes {
		if its == code {
			l.dtype = dtype
		}
	}
	return l, nil
}

// isPacked reports whether a tensor is on the device, by row and with no gaps.
func (lib *libtorch) isPacked(h handle, at place) (bool, error) {
	deviceType, errType := get[int32](lib, lib.getDeviceType, h)
	contiguous, errContiguous := get[bool](lib, lib.isContiguous, h)
	return contiguous && int(deviceType) == at.deviceType, cmp.Or(errType, errContiguous)
}
