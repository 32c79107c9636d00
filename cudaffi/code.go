package cudaffi

import "fmt"

// A Code is a CUresult. Errors that come from the driver wrap one, for
// [errors.Is] and [errors.As]. Zero is success, and is never returned as an error.
type Code int32

// The codes that programs most often test for. Write any other as Code(n).
const (
	ErrInvalidValue          Code = 1
	ErrOutOfMemory           Code = 2
	ErrStubLibrary           Code = 34
	ErrNoDevice              Code = 100
	ErrInvalidDevice         Code = 101
	ErrNoBinaryForGPU        Code = 209
	ErrUnsupportedPTXVersion Code = 222
	ErrNotFound              Code = 500
	ErrNotReady              Code = 600
	ErrIllegalAddress        Code = 700
	ErrLaunchFailed          Code = 719
	ErrNotSupported          Code = 801
)

const (
	errDriverMismatch    Code = 803
	errCompatUnsupported Code = 804
)

// Error gives the name from cuda.h and the number.
func (c Code) Error() string {
	if c == 0 {
		return "CUDA_SUCCESS (0)"
	}
	if name, ok := errorNames[c]; ok {
		return fmt.Sprintf("CUDA_ERROR_%s (%d)", name, int32(c))
	}
	return fmt.Sprintf("CUDA error %d", int32(c))
}

// Sticky reports whether the error has ruined the context: pending work never
// ends, and the GPU is of no more use to this process.
func (c Code) Sticky() bool {
	switch c {
	case 700, 702, 710, 714, 715, 716, 717, 718, 719, 721: // a kernel faulted
		return true
	case 214, 220, 226, 810, 911: // the hardware, MPS or an external device did
		return true
	}
	return false
}
