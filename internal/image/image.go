// Package image checks and normalises GPU code before a driver sees it, and
// reads each kernel's parameter list. Every error wraps driver.ErrCompile.
package image

import (
	"fmt"
	"slices"
	"strings"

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
	Format     Format
	// Kernels of a fatbin are those of the member that the GPU takes.
	Kernels []Kernel
	// Variables has those that each kernel uses, by the kernel's symbol.
	Variables map[string][]driver.Variable
	// Unread says that a fatbin has no member for the GPU that can be read here.
	Unread bool
	// Imports are the functions that code which is not yet linked calls but lacks.
	Imports []string
}

// CallsDeviceRuntime reports whether the code imports any of cudadevrt, as a kernel
// does that launches another.
func (m *Module) CallsDeviceRuntime() bool {
	return slices.ContainsFunc(m.Imports, func(name string) bool {
		return strings.HasPrefix(strings.TrimLeft(name, "_"), "cuda")
	})
}

// VariablesOf lists the variables that a kernel uses. A kernel that was not read may write any.
func (m *Module) VariablesOf(kernel string) []driver.Variable {
	if variables, read := m.Variables[kernel]; read {
		return variables
	}
	return []driver.Variable{{Written: true, Changes: true}}
}

// A Format is a kind of image.
type Format int

const (
	PTX Format = iota
	Cubin
	Fatbin
)

// A Kernel is an entry point. Name is its symbol, which C++ may have mangled.
type Kernel struct {
	Name   string
	Params []Param
	Shape  Shape
}

// A Shape is what a kernel demands of its launches. A zero field demands nothing;
// otherwise each of x, y and z is at least 1.
type Shape struct {
	// Threads is the only block size allowed: .reqntid.
	Threads [3]int
	// Cluster is the size of a cluster in blocks: .reqnctapercluster.
	Cluster [3]int
	// ExplicitCluster says that there must be a cluster size, from the kernel or
	// from the launch: .explicitcluster.
	ExplicitCluster bool
	// MaxClusterBlocks bounds the blocks in a cluster: .maxclusterrank.
	MaxClusterBlocks int
	// BlocksAreClusters says that a launch's grid counts clusters: .blocksareclusters.
	BlocksAreClusters bool
}

// extent takes a y or z of 0 as 1, and an x of 0 as no demand.
func extent(sizes [3]int) [3]int {
	if sizes[0] == 0 {
		return [3]int{}
	}
	return [3]int{sizes[0], max(sizes[1], 1), max(sizes[2], 1)}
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
	// Reference is a .texref, .surfref or .samplerref. It has no bytes, and so
	// cannot be passed as an argument.
	Reference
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
