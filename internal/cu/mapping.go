package cu

import (
	"errors"
	"structs"
	"unsafe"
)

var (
	cuMemGetAllocationGranularity = optional("cuMemGetAllocationGranularity")
	cuMemAddressReserve           = optional("cuMemAddressReserve")
	cuMemAddressFree              = optional("cuMemAddressFree")
	cuMemCreate                   = optional("cuMemCreate")
	cuMemRelease                  = optional("cuMemRelease")
	cuMemMap                      = optional("cuMemMap")
	cuMemUnmap                    = optional("cuMemUnmap")
	cuMemSetAccess                = optional("cuMemSetAccess")
)

const accessReadWrite = 3

// allocationProps is CUmemAllocationProp.
type allocationProps struct {
	_            structs.HostLayout
	allocType    int32
	_            int32 // handle types
	locationType int32
	locationID   int32
	_            [2]uint64
}

func memoryOn(ordinal int) *allocationProps {
	return &allocationProps{allocType: allocationPinned, locationType: locationDevice, locationID: int32(ordinal)}
}

// PageSize is what the sizes given to Map must be multiples of.
func (a *API) PageSize(ordinal int) (size int, err error) {
	err = a.call(cuMemGetAllocationGranularity, uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(memoryOn(ordinal))), 0)
	return size, err
}

// Map allocates whole pages. Unlike Free, the Unmap that frees them waits for no kernel.
func (a *API) Map(ordinal, size int) (uintptr, error) {
	var pages uintptr
	if err := a.call(cuMemCreate, uintptr(unsafe.Pointer(&pages)), uintptr(size), uintptr(unsafe.Pointer(memoryOn(ordinal))), 0); err != nil {
		return 0, err
	}
	// The mapping keeps the pages alive. Only a lost device fails to release them.
	defer func() { _ = a.fast(cuMemRelease, pages) }()
	addr, err := get[uintptr](a, cuMemAddressReserve, uintptr(size), 0, 0, 0)
	if err != nil {
		return 0, err
	}
	if err := a.fast(cuMemMap, addr, uintptr(size), 0, pages, 0); err != nil {
		_ = a.fast(cuMemAddressFree, addr, uintptr(size)) // the first error is the cause
		return 0, err
	}
	access := [3]int32{locationDevice, int32(ordinal), accessReadWrite} // CUmemAccessDesc
	if err := a.call(cuMemSetAccess, addr, uintptr(size), uintptr(unsafe.Pointer(&access)), 1); err != nil {
		_ = a.Unmap(addr, size) // the first error is the cause
		return 0, err
	}
	return addr, nil
}

// Unmap undoes Map.
func (a *API) Unmap(addr uintptr, size int) error {
	return errors.Join(a.fast(cuMemUnmap, addr, uintptr(size)), a.fast(cuMemAddressFree, addr, uintptr(size)))
}
