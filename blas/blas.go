// Package blas multiplies matrices on a device.
//
// A product is an op like any other: it is ordered by the buffers that it uses, and can be
// composed and captured. On CUDA it calls cuBLAS, which is loaded at the first product as
// cudaffi.Driver.OpenLibrary describes. On the cpu device it runs in Go. Other devices
// refuse it with [errors.ErrUnsupported].
package blas

import (
	"cmp"
	"fmt"
	"math"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/ops"
)

// Float is the types of element that can be multiplied.
type Float interface {
	float32 | float64 | ops.Float16 | ops.BFloat16
}

// A Shape describes the operands of a product. Matrices are stored row by row, with no gaps.
type Shape struct {
	// The product of an M×K and a K×N matrix is M×N. Any of them may be 0.
	M, N, K int
	// TransA says that a is stored transposed, as K×M, and TransB that b is, as N×K.
	TransA, TransB bool
	// Batch is the number of products. 0 means 1.
	Batch int
	// The strides are the elements from the start of one matrix of a batch to that of the
	// next. With a StrideA or StrideB of 0, every product uses the same matrix. A batch must set
	// at least one of the two, or all its products would be the same.
	StrideA, StrideB, StrideC int
}

// Gemm returns an op that sets c to alpha·a·b + beta·c. If beta is 0, what c held does not matter.
// If alpha or K is 0, what a and b hold does not, and c becomes beta·c.
//
// Each operand starts at the start of its buffer, which may be longer than the shape
// needs. The op is refused with devctx.ErrInvalid if one is too short, or if what it
// writes overlaps what it reads.
//
// Sums are kept in float64 for float64 and otherwise in float32, never in TF32. Their
// order differs between devices and may differ in a graph, and so may the last bits.
func Gemm[T Float](s Shape, alpha float64, a, b ops.Readable[T], beta float64, c ops.Writable[T]) ops.Op[ops.Void] {
	const name = "gemm"
	s.Batch = cmp.Or(s.Batch, 1)
	refused := func(err error) ops.Op[ops.Void] {
		return ops.Op[ops.Void](plan.Refused[ops.Void](name, err, bufferOf(c).Access(false)))
	}
	for i, m := range [...]ops.Memory{a, b, c} {
		if err := bufferOf(m).Exists(); err != nil {
			return refused(fmt.Errorf("%c: %w", "abc"[i], err))
		}
	}
	used, err := s.check(bufferOf(a), bufferOf(b), bufferOf(c))
	if err != nil {
		return refused(fmt.Errorf("%w: %w", devctx.ErrInvalid, err))
	}
	// The device learns how long a session takes by the size of what it declares.
	a, b, c = (*ops.Buffer[T])(used[0]), (*ops.Buffer[T])(used[1]), (*ops.Buffer[T])(used[2])
	// An empty sum keeps out a NaN in a or b, which cuBLAS would multiply by 0 for 16-bit elements.
	// An alpha of 0 keeps out an infinite one.
	if s.K == 0 || alpha == 0 {
		s.K, alpha = 0, 0
	}
	p := &product[T]{Shape: s, a: a, b: b, c: c, scalars: newScalars(alpha, beta)}
	run := p.inGo
	switch {
	case s.M == 0 || s.N == 0:
		run = func(*ops.Session) error { return nil }
	case bufferOf(c).Store().Domain.Info.Provider == "cuda":
		run = p.withCublas
	}
	return ops.Raw(name, func(s *ops.Session) (ops.Void, error) { return ops.Void{}, run(s) }, ops.In(a), ops.In(b), ops.Out(c))
}

// A product is a Gemm that has been checked. Its Batch is at least 1.
type product[T Float] struct {
	Shape
	a, b, c ops.Readable[T]
	scalars
}

// scalars are alpha and beta, in both of the types that sums are kept in.
type scalars struct {
	alpha32, beta32 float32
	alpha64, beta64 float64
}

func newScalars(alpha, beta float64) scalars {
	return scalars{float32(alpha), positiveZero(float32(beta)), alpha, positiveZero(beta)}
}

// positiveZero turns -0 into 0, as cuBLAS reads c unless beta is a positive zero.
func positiveZero[S sum](x S) S {
	if x == 0 {
		return 0
	}
	return x
}

func bufferOf(m ops.Memory) *resource.Buffer { return resource.Access(ops.In(m)).Buffer() }

// check returns the range of each buffer that the product uses.
func (s Shape) check(a, b, c *resource.Buffer) (used [3]*resource.Buffer, _ error) {
	if min(s.M, s.N, s.K, s.Batch) < 0 || max(s.M, s.N, s.K, s.Batch) > math.MaxInt32 {
		return used, fmt.Errorf("the shape's M, N, K and Batch are %d, %d, %d and %d, but must be between 0 and %d", s.M, s.N, s.K, s.Batch, math.MaxInt32)
	}
	if s.Batch > 1 && s.StrideC < s.M*s.N {
		return used, fmt.Errorf("StrideC is %d, so results of %d×%d would overlap", s.StrideC, s.M, s.N)
	}
	operands := [...]operand{{"a", a, s.M, s.K, s.StrideA}, {"b", b, s.K, s.N, s.StrideB}, {"c", c, s.M, s.N, s.StrideC}}
	for i, o := range operands {
		if err := o.check(s.Batch); err != nil {
			return used, err
		}
		used[i] = o.buffer.Range(0, o.length(s.Batch))
	}
	if s.Batch > 1 && s.StrideA == 0 && s.StrideB == 0 && min(s.M, s.N, s.K) > 0 {
		return used, fmt.Errorf("StrideA and StrideB are both 0, so all %d products would be the first; for dense batches set them to %d and %d",
			s.Batch, s.M*s.K, s.K*s.N)
	}
	for i, o := range operands[:2] {
		if used[i].Overlaps(used[2]) {
			return used, fmt.Errorf("c overlaps %s", o.name)
		}
	}
	return used, nil
}

type operand struct {
	name                  string
	buffer                *resource.Buffer
	rows, columns, stride int
}

// length is how many elements the batch spans. Empty matrices span none, whatever their stride.
func (o operand) length(batch int) int {
	if o.rows*o.columns == 0 {
		return 0
	}
	return (batch-1)*o.stride + o.rows*o.columns
}

func (o operand) check(batch int) error {
	// Dividing, where a product could overflow.
	switch spare := o.buffer.Len() - o.rows*o.columns; {
	case o.stride < 0:
		return fmt.Errorf("the stride of %s, %d, is negative", o.name, o.stride)
	case spare < 0:
		return fmt.Errorf("%s has %d elements, too few for %d×%d", o.name, o.buffer.Len(), o.rows, o.columns)
	case batch > 1 && o.rows*o.columns > 0 && o.stride > spare/(batch-1):
		return fmt.Errorf("%s has %d elements, too few for %d matrices of %d×%d with a stride of %d",
			o.name, o.buffer.Len(), batch, o.rows, o.columns, o.stride)
	}
	return nil
}
