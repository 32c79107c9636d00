package cu

import (
	"bytes"
	"unsafe"
)

// A DeviceAttribute is a CUdevice_attribute.
type DeviceAttribute uintptr

// The Y and Z limits follow each X.
const (
	MaxBlockDimX               DeviceAttribute = 2
	MaxGridDimX                DeviceAttribute = 5
	Multiprocessors            DeviceAttribute = 16
	UnifiedAddressing          DeviceAttribute = 41
	ComputeMajor               DeviceAttribute = 75
	ComputeMinor               DeviceAttribute = 76
	SharedPerMultiprocessor    DeviceAttribute = 81
	RegistersPerMultiprocessor DeviceAttribute = 82
	MaxSharedOptIn             DeviceAttribute = 97
	MappingSupported           DeviceAttribute = 102
	PoolsSupported             DeviceAttribute = 115
	MPSEnabled                 DeviceAttribute = 133
)

// Device finds a device by ordinal.
func (a *API) Device(ordinal int) (Device, error) {
	d, err := a.Driver.Device(ordinal)
	return Device(d), err
}

func (a *API) DeviceName(d Device) (string, error) {
	var name [256]byte
	err := a.call(cuDeviceGetName, uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d))
	return untilNUL(name[:]), err
}

func (a *API) DeviceUUID(d Device) (uuid [16]byte, err error) {
	err = a.call(cuDeviceGetUuid, uintptr(unsafe.Pointer(&uuid)), uintptr(d))
	return uuid, err
}

func (a *API) DeviceMemory(d Device) (int64, error) {
	n, err := get[uintptr](a, cuDeviceTotalMem, uintptr(d))
	return int64(n), err
}

func (a *API) DeviceAttribute(d Device, attr DeviceAttribute) (int, error) {
	v, err := get[int32](a, cuDeviceGetAttribute, uintptr(attr), uintptr(d))
	return int(v), err
}

// RetainContext takes a reference to the primary context, without making it current.
func (a *API) RetainContext(d Device) (Context, error) {
	return get[Context](a, cuDevicePrimaryCtxRetain, uintptr(d))
}

func (a *API) ReleaseContext(d Device) error { return a.fast(cuDevicePrimaryCtxRelease, uintptr(d)) }

func (a *API) CurrentContext() (Context, error) { return get[Context](a, cuCtxGetCurrent) }

func (a *API) SetContext(c Context) error { return a.fast(cuCtxSetCurrent, uintptr(c)) }

// PriorityRange bounds stream priorities. Lower numbers run sooner.
func (a *API) PriorityRange() (least, greatest int, err error) {
	var l, g int32
	err = a.call(cuCtxGetStreamPriorityRange, uintptr(unsafe.Pointer(&l)), uintptr(unsafe.Pointer(&g)))
	return int(l), int(g), err
}

func untilNUL(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
