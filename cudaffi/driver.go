// Package cudaffi loads the CUDA driver and toolkit libraries at run time,
// without cgo, and names the driver's error codes.
//
// Programs need it only to recognise a [Code] in an error, or to reach a
// function that gpuasync does not wrap. Call the address that [Library.Symbol]
// returns with github.com/ebitengine/purego.
package cudaffi

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/ebitengine/purego"
)

// Errors from loading. Failures that the driver itself reports wrap a [Code].
var (
	ErrNoDriver  = errors.New("no CUDA driver")
	ErrOldDriver = errors.New("CUDA driver too old")
	ErrNoLibrary = errors.New("CUDA library not found")
	ErrNoSymbol  = errors.New("symbol not found")
)

var errNotLoaded = fmt.Errorf("%w: get a Driver from Load", ErrNoDriver)

// A Version is a CUDA version as the driver gives it: 1000×major + 10×minor.
type Version int

const oldestDriver Version = 12000

func (v Version) major() int { return int(v) / 1000 }

// String gives the form "12.4".
func (v Version) String() string { return fmt.Sprintf("%d.%d", v.major(), int(v)%1000/10) }

// A Driver is the initialised CUDA driver, safe for concurrent use. Get one from [Load].
type Driver struct {
	lib     *Library
	version Version
	devices int
}

// orZero lets the nil from a failed Load act as a driver with no devices or symbols.
func (d *Driver) orZero() Driver {
	if d == nil {
		return Driver{}
	}
	return *d
}

// Load opens and initialises the driver, which must support CUDA 12.0 and see a
// device. It uses the file that GPUASYNC_LIBCUDA names, or else searches the
// system loader's path and the usual WSL and container directories.
//
// An error gives the remedy, and wraps [ErrNoDriver], [ErrOldDriver] or a [Code]
// such as [ErrStubLibrary] or [ErrNoDevice]. If no driver is installed at all, it
// also matches [os.ErrNotExist]. Load may be called any number of times.
func Load() (*Driver, error) {
	lib, err := openDriver()
	if err != nil {
		return nil, err
	}
	d := &Driver{lib: lib}
	if err := d.start(); err != nil {
		return nil, noteOverride(driverVariable, err)
	}
	return d, nil
}

func (d *Driver) start() error {
	var version, devices int32
	if err := d.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version))); err != nil {
		return err
	}
	if d.version = Version(version); d.version < oldestDriver {
		return fmt.Errorf("%w: %s supports CUDA %v, and %v is needed; install NVIDIA driver 525 or later",
			ErrOldDriver, d.Path(), d.version, oldestDriver)
	}
	if err := d.call("cuInit", 0); err != nil {
		return err
	}
	if err := d.call("cuDeviceGetCount", uintptr(unsafe.Pointer(&devices))); err != nil {
		return err
	}
	if d.devices = int(devices); devices == 0 {
		return d.explain("cuDeviceGetCount", ErrNoDevice)
	}
	return nil
}

//go:uintptrescapes
func (d *Driver) call(name string, args ...uintptr) error {
	fn, err := d.Symbol(name)
	if err != nil {
		return fmt.Errorf("%w: %w; that file is not the NVIDIA driver", ErrNoDriver, err)
	}
	if r, _, _ := purego.SyscallN(fn, args...); Code(r) != 0 {
		return d.explain(name, Code(r))
	}
	return nil
}

// explain adds the remedy to a failure to start.
func (d *Driver) explain(call string, code Code) error {
	remedy := "check that nvidia-smi works"
	switch code {
	case ErrStubLibrary:
		remedy = d.Path() + " is the toolkit's link-time stub; install the NVIDIA driver, and keep the stubs directory off the library path"
	case ErrNoDevice:
		remedy = "the driver sees no GPU (" + visibleDevices() + "); check that nvidia-smi lists one, and start a container with --gpus all"
	case ErrInvalidDevice:
		remedy = "check the list of devices (" + visibleDevices() + ")"
	case errDriverMismatch:
		remedy = "the driver library and the kernel module differ in version; reboot if the driver was just upgraded"
	case errCompatUnsupported:
		remedy = "this GPU cannot use the forward-compatibility driver; take the cuda/compat directory off the library path"
	}
	return fmt.Errorf("%s: %w: %s", call, code, remedy)
}

// Path is [Library.Path] of the driver's library.
func (d *Driver) Path() string { return d.orZero().lib.Path() }

// Symbol is [Library.Symbol] in the driver's library.
func (d *Driver) Symbol(name string) (uintptr, error) { return d.orZero().lib.Symbol(name) }

// Version is the newest CUDA version that the driver supports.
func (d *Driver) Version() Version { return d.orZero().version }

// DeviceCount is how many devices the process can see. It is at least 1.
func (d *Driver) DeviceCount() int { return d.orZero().devices }

// Device returns the CUdevice with the given ordinal. An ordinal out of range
// wraps [ErrInvalidDevice].
func (d *Driver) Device(ordinal int) (int32, error) {
	if d.DeviceCount() == 0 {
		return 0, errNotLoaded
	}
	if ordinal < 0 || ordinal >= d.devices {
		return 0, fmt.Errorf("%w: there is no device %d; choose an ordinal from 0 to %d (%s)",
			ErrInvalidDevice, ordinal, d.devices-1, visibleDevices())
	}
	var device int32
	err := d.call("cuDeviceGet", uintptr(unsafe.Pointer(&device)), uintptr(ordinal))
	return device, err
}

func visibleDevices() string {
	if list, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		return fmt.Sprintf("CUDA_VISIBLE_DEVICES=%q", list)
	}
	return "CUDA_VISIBLE_DEVICES is not set"
}
