package main

import (
	"fmt"
	"math"
)

// A plate is a grid of cells with sources of heat, and edges held at 0. In the
// steady state, 4*u - (the sum of u's four neighbours) = heat in every cell.
type plate struct {
	w, h int
	heat []float64
}

// newPlate has a hot spot, a cold spot and a warm strip.
func newPlate(w, h int) plate {
	p := plate{w, h, make([]float64, w*h)}
	p.heat[h/4*w+w/4], p.heat[h/2*w+3*w/4] = 100, -60
	for x := range w / 2 {
		p.heat[3*h/4*w+x] = 1
	}
	return p
}

// check compares u with the result of another method on the CPU, and returns the
// largest difference.
func (p plate) check(u []float64) (worst float64, err error) {
	for i, want := range p.conjugateGradient() {
		off := math.Abs(u[i] - want)
		if !(off <= 1e-6) { // NaN fails too
			return off, fmt.Errorf("cell (%d, %d) is %v, want %v", i%p.w, i/p.w, u[i], want)
		}
		worst = max(worst, off)
	}
	return worst, nil
}

func (p plate) conjugateGradient() []float64 {
	u, residual, direction := make([]float64, len(p.heat)), make([]float64, len(p.heat)), make([]float64, len(p.heat))
	copy(residual, p.heat)
	copy(direction, p.heat)
	for squares := dot(residual, residual); squares > 1e-24; {
		change := p.outflow(direction)
		step := squares / dot(direction, change)
		for i := range u {
			u[i] += step * direction[i]
			residual[i] -= step * change[i]
		}
		before := squares
		squares = dot(residual, residual)
		for i := range direction {
			direction[i] = residual[i] + squares/before*direction[i]
		}
	}
	return u
}

// outflow is the heat that leaves each cell at temperatures u.
func (p plate) outflow(u []float64) []float64 {
	out := make([]float64, len(u))
	for i := range u {
		out[i] += 4 * u[i]
		if right := i + 1; right%p.w != 0 {
			out[i], out[right] = out[i]-u[right], out[right]-u[i]
		}
		if below := i + p.w; below < len(u) {
			out[i], out[below] = out[i]-u[below], out[below]-u[i]
		}
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
