package blas

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

// Values from library_types.h and cublas_api.h.
const (
	typeFloat32, typeFloat64, typeFloat16, typeBFloat16 = 0, 1, 2, 14

	computeFloat32, computeFloat64 = 68, 70
	// computeOnlyFloat32 is the pedantic type, which NVIDIA_TF32_OVERRIDE=1 cannot turn into TF32.
	computeOnlyFloat32 = 69
	defaultAlgorithm   = ^uintptr(0) // -1
	// fullPrecisionSums is the math mode in which partial sums are not rounded to 16 bits.
	fullPrecisionSums = 16

	statusAllocFailed = 3
)

// A handle is a cublasHandle_t.
type handle uintptr

// cublas is the functions of one loaded library.
type cublas struct {
	create, setStream, setWorkspace, setMathMode, gemm, gemmBatch function
	statusName                                                    func(int32) string
}

type function struct {
	name    string
	address uintptr
}

func bindCublas(library *cudaffi.Library) (*cublas, error) {
	var err error
	find := func(name string) function {
		address, missing := library.Symbol(name)
		err = errors.Join(err, missing)
		return function{name, address}
	}
	lib := &cublas{
		create: find("cublasCreate_v2"), setStream: find("cublasSetStream_v2"), setWorkspace: find("cublasSetWorkspace_v2"),
		setMathMode: find("cublasSetMathMode"), gemm: find("cublasGemmEx"), gemmBatch: find("cublasGemmStridedBatchedEx"),
	}
	statusName := find("cublasGetStatusName")
	if err != nil {
		return nil, err
	}
	purego.RegisterFunc(&lib.statusName, statusName.address)
	return lib, nil
}

// call keeps Go pointers that are converted in its argument list valid until it returns.
//
//go:uintptrescapes
func (lib *cublas) call(f function, args ...uintptr) error {
	result, _, _ := purego.SyscallN(f.address, args...)
	switch status := int32(result); status {
	case 0:
		return nil
	case statusAllocFailed:
		return fmt.Errorf("%w: %s: %s", devctx.ErrOutOfMemory, f.name, lib.statusName(status))
	default:
		return fmt.Errorf("%w: %s: %s", devctx.ErrDriver, f.name, lib.statusName(status))
	}
}

func (p *product[T]) withCublas(s *ops.Session) error {
	var errA, errB, errC error
	g := gemmCall{Shape: p.Shape, compute: computeFloat32, alpha: unsafe.Pointer(&p.alpha32), beta: unsafe.Pointer(&p.beta32)}
	// The lengths were checked when the op was built.
	g.a, errA = s.Pointer(p.a, 0)
	g.b, errB = s.Pointer(p.b, 0)
	g.c, errC = s.Pointer(p.c, 0)
	if err := errors.Join(errA, errB, errC); err != nil {
		return err
	}
	switch any(p).(type) {
	case *product[float32]:
		g.element, g.compute = typeFloat32, computeOnlyFloat32
	case *product[float64]:
		g.element, g.compute, g.alpha, g.beta = typeFloat64, computeFloat64, unsafe.Pointer(&p.alpha64), unsafe.Pointer(&p.beta64)
	case *product[ops.Float16]:
		g.element = typeFloat16
	case *product[ops.BFloat16]:
		g.element = typeBFloat16
	}
	return withHandle(s, func(lib *cublas, h handle) error { return g.enqueue(lib, h) })
}

// A gemmCall is a product in the terms of cuBLAS, which has read alpha and beta by the
// time it returns, in a capture too.
type gemmCall struct {
	Shape
	element, compute uintptr
	alpha, beta      unsafe.Pointer
	a, b, c          uintptr
}

// enqueue swaps the operands. cuBLAS stores matrices by column, so it sees each of ours
// transposed, and the transpose of a·b is that of b times that of a.
func (g *gemmCall) enqueue(lib *cublas, h handle) error {
	m, n, k := uintptr(g.M), uintptr(g.N), uintptr(g.K)
	transA, rowA := layout(g.TransA, m, k)
	transB, rowB := layout(g.TransB, k, n)
	if g.Batch == 1 {
		return lib.call(lib.gemm, uintptr(h), transB, transA, n, m, k, uintptr(g.alpha),
			g.b, g.element, rowB,
			g.a, g.element, rowA, uintptr(g.beta),
			g.c, g.element, n,
			g.compute, defaultAlgorithm)
	}
	return lib.call(lib.gemmBatch, uintptr(h), transB, transA, n, m, k, uintptr(g.alpha),
		g.b, g.element, rowB, uintptr(g.StrideB),
		g.a, g.element, rowA, uintptr(g.StrideA), uintptr(g.beta),
		g.c, g.element, n, uintptr(g.StrideC),
		uintptr(g.Batch), g.compute, defaultAlgorithm)
}

// layout gives a matrix's cublasOperation_t, and the length of a row as it is stored.
// cuBLAS wants that to be at least 1, even in an empty matrix.
func layout(transposed bool, rows, columns uintptr) (operation, row uintptr) {
	if transposed {
		return 1, max(rows, 1)
	}
	return 0, max(columns, 1)
}
