package main

import (
	"fmt"

	"github.com/ebitengine/purego"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/ops"
)

type (
	handle    uintptr // cublasHandle_t, and its key in a stream's cache
	status    int32   // cublasStatus_t
	operation int32   // cublasOperation_t
)

const noTranspose operation = 0

// cublas holds functions of cublas_api.h. Device addresses are uintptrs. Host
// addresses are Go pointers, which keeps what they point at valid during the call.
type cublas struct {
	path       string
	create     func(h *handle) status
	destroy    func(h handle) status
	setStream  func(h handle, stream uintptr) status
	statusName func(s status) string
	sgemm      func(h handle, opA, opB operation, m, n, k int32,
		alpha *float32, a uintptr, lda int32, b uintptr, ldb int32,
		beta *float32, c uintptr, ldc int32) status
}

func loadCublas() (*cublas, error) {
	driver, err := cudaffi.Load()
	if err != nil {
		return nil, err
	}
	library, err := driver.OpenLibrary("cublas")
	if err != nil {
		return nil, err
	}
	lib := &cublas{path: library.Path()}
	for name, function := range map[string]any{
		"cublasCreate_v2":     &lib.create,
		"cublasDestroy_v2":    &lib.destroy,
		"cublasSetStream_v2":  &lib.setStream,
		"cublasGetStatusName": &lib.statusName,
		"cublasSgemm_v2":      &lib.sgemm,
	} {
		address, err := library.Symbol(name)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	return lib, nil
}

func (lib *cublas) check(call string, s status) error {
	if s != 0 {
		return fmt.Errorf("%s: %s", call, lib.statusName(s))
	}
	return nil
}

// handleFor returns the handle of the session's stream, made on first use.
func (lib *cublas) handleFor(s *ops.Session) (handle, error) {
	return ops.Cached(s, func() (h handle, err error) {
		stream, err := s.Stream()
		if err != nil {
			return 0, err
		}
		if err := lib.check("cublasCreate", lib.create(&h)); err != nil {
			return 0, err
		}
		if err := lib.check("cublasSetStream", lib.setStream(h, stream)); err != nil {
			lib.destroy(h)
			return 0, err
		}
		return h, nil
	}, func(h handle) { lib.destroy(h) })
}

// gemm is an op that sets c to alpha*a*b + beta*c.
func (lib *cublas) gemm(p product, a, b, c *ops.Buffer[float32]) ops.Op[ops.Void] {
	enqueue := func(s *ops.Session) error {
		h, err := lib.handleFor(s)
		if err != nil {
			return err
		}
		pa, err := s.Pointer(a, 4*p.m*p.k)
		if err != nil {
			return err
		}
		pb, err := s.Pointer(b, 4*p.k*p.n)
		if err != nil {
			return err
		}
		pc, err := s.Pointer(c, 4*p.m*p.n)
		if err != nil {
			return err
		}
		// cuBLAS stores matrices by column, so it sees each of these transposed,
		// and the transpose of a*b is that of b times that of a. It has read alpha
		// and beta when it returns, in a capture too.
		m, n, k := int32(p.m), int32(p.n), int32(p.k)
		return lib.check("cublasSgemm",
			lib.sgemm(h, noTranspose, noTranspose, n, m, k, &p.alpha, pb, n, pa, k, &p.beta, pc, n))
	}
	return ops.Raw("sgemm", func(s *ops.Session) (ops.Void, error) { return ops.Void{}, enqueue(s) }, ops.In(a), ops.In(b), c)
}
