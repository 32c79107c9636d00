// Package image checks and normalises GPU code before a driver sees it, and
// reads each kernel's parameter list. Every error wraps driver.ErrCompile.
package image

import (
	"fmt"

	"github.com/gpuasync/gpuasync/internal/driver"
)

// MaxBytes is the size of the largest source text or binary accepted: 256 MiB.
const MaxBytes = 256 << 20

// A Module is code that is ready for the driver.
type Module struct {
	// Code is a private copy. PTX ends in a NUL, and a binary is aligned.
	Code []byte
	// PTXVersion is the major and minor .version of PTX, and zero for a binary.
	PTXVersion [2]int
	// Kernels is empty for a fatbin whose members are all compressed.
	Kernels []Kernel
}

// A Kernel is an entry point. Name is its symbol, which C++ may have mangled.
type Kernel struct {
	Name   string
	Params []Param
}

// A Param is one kernel parameter. A cubin records only offsets and sizes, so
// there Kind is Opaque and Align is inferred.
type Param struct {
	Size, Align int
	Kind        Kind
}

// Kind is what an image says about the meaning of a parameter's bytes.
type Kind int

const (
	// Opaque is untyped bits or an aggregate.
	Opaque Kind = iota
	// Integer is an integer or a pointer.
	Integer
	// Float is a floating-point number.
	Float
)

func errorf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", driver.ErrCompile, fmt.Sprintf(format, args...))
}

func checkSize(size int) error {
	if size > MaxBytes {
		return errorf("%d bytes is over the limit of %d MiB", size, MaxBytes>>20)
	}
	return nil
}
