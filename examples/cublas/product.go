package main

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// A product is alpha*a*b + beta*c, where a is m by k, b is k by n and c is m by n.
type product struct {
	m, n, k     int
	alpha, beta float32
}

// operands are a product's matrices, stored by row.
type operands struct{ a, b, c []float32 }

func (p product) random(seed uint64) operands {
	rng := rand.New(rand.NewPCG(seed, 0))
	matrix := func(elements int) []float32 {
		values := make([]float32, elements)
		for i := range values {
			values[i] = 2*rng.Float32() - 1
		}
		return values
	}
	return operands{matrix(p.m * p.k), matrix(p.k * p.n), matrix(p.m * p.n)}
}

// check compares got with the product in float64, allowing for the most that
// rounding to float32 can add up to.
func (p product) check(in operands, got []float32) error {
	for i := range p.m * p.n {
		row, column := i/p.n, i%p.n
		want := float64(p.beta) * float64(in.c[i])
		magnitude := math.Abs(want)
		for j := range p.k {
			term := float64(p.alpha) * float64(in.a[row*p.k+j]) * float64(in.b[j*p.n+column])
			want, magnitude = want+term, magnitude+math.Abs(term)
		}
		if !(math.Abs(float64(got[i])-want) <= float64(p.k+2)*0x1p-23*magnitude) { // NaN fails too
			return fmt.Errorf("c[%d][%d] is %v, want %v", row, column, got[i], want)
		}
	}
	return nil
}
