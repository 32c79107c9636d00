package blas

import (
	"errors"

	"github.com/gpuasync/gpuasync/ops"
)

func (p *product[T]) inGo(s *ops.Session) error {
	switch p := any(p).(type) {
	case *product[float32]:
		return multiply(s, p, same[float32], same[float32])
	case *product[float64]:
		return multiply(s, p, same[float64], same[float64])
	case *product[ops.Float16]:
		return multiply(s, p, ops.Float16.Float32, ops.NewFloat16)
	default:
		return multiply(s, p.(*product[ops.BFloat16]), ops.BFloat16.Float32, ops.NewBFloat16)
	}
}

func same[T any](x T) T { return x }

// A sum is a type that products are added up in.
type sum interface{ float32 | float64 }

func multiply[T Float, S sum](s *ops.Session, p *product[T], widen func(T) S, narrow func(S) T) error {
	a, errA := ops.Elements(s, p.a)
	b, errB := ops.Elements(s, p.b)
	c, errC := ops.Elements(s, p.c)
	if err := errors.Join(errA, errB, errC); err != nil {
		return err
	}
	alpha, beta, k := S(p.alpha64), S(p.beta64), p.K
	for n := range p.Batch {
		var rows, columns []S
		if k > 0 { // or the strides may lead outside a and b
			rows = vectors(a[n*p.StrideA:], p.M, k, p.TransA, widen)
			columns = vectors(b[n*p.StrideB:], p.N, k, !p.TransB, widen)
		}
		for i := range p.M {
			row, out := rows[i*k:][:k], c[n*p.StrideC+i*p.N:][:p.N]
			for j := range out {
				value := alpha * dot(row, columns[j*k:][:k])
				if beta != 0 {
					value += beta * widen(out[j])
				}
				out[j] = narrow(value)
			}
		}
	}
	return nil
}

// vectors returns count vectors of the given length, one after another. They are the
// matrix's rows as it is stored, or else its columns.
func vectors[T Float, S sum](matrix []T, count, length int, columns bool, widen func(T) S) []S {
	if asItIs, ok := any(matrix).([]S); ok && !columns {
		return asItIs
	}
	between, within := length, 1
	if columns {
		between, within = 1, count
	}
	packed := make([]S, count*length)
	for i := range count {
		for k := range length {
			packed[i*length+k] = widen(matrix[i*between+k*within])
		}
	}
	return packed
}

// dot keeps four sums, so that no addition waits for the one before.
func dot[S sum](x, y []S) S {
	var s0, s1, s2, s3 S
	y = y[:len(x)]
	i := 0
	for ; i+3 < len(x); i += 4 {
		s0, s1, s2, s3 = s0+x[i]*y[i], s1+x[i+1]*y[i+1], s2+x[i+2]*y[i+2], s3+x[i+3]*y[i+3]
	}
	for ; i < len(x); i++ {
		s0 += x[i] * y[i]
	}
	return s0 + s1 + s2 + s3
}
