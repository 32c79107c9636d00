package main

import (
	"fmt"
	"math"
	"slices"
	"sync"
)

// An oracle knows the right answers to a pool of queries, by brute force in float64.
type oracle struct {
	dim      int
	queries  []searchRequest
	matrices [][]float32
	// least holds the k least distances, by matrix and query.
	least [][][]float64
}

func newOracle(dim int, queries []searchRequest, matrices [][]float32) *oracle {
	o := &oracle{dim: dim, queries: queries, matrices: matrices, least: make([][][]float64, len(matrices))}
	var wg sync.WaitGroup
	for m, matrix := range matrices {
		o.least[m] = make([][]float64, len(queries))
		for q, query := range queries {
			wg.Go(func() { o.least[m][q] = o.bruteForce(matrix, query) })
		}
	}
	wg.Wait()
	return o
}

func (o *oracle) bruteForce(matrix []float32, query searchRequest) []float64 {
	all := make([]float64, len(matrix)/o.dim)
	for row := range all {
		all[row] = o.distance(matrix, row, query.Vector)
	}
	slices.Sort(all)
	return slices.Clone(all[:min(query.K, len(all))])
}

func (o *oracle) distance(matrix []float32, row int, query []float32) (sum float64) {
	for i, x := range matrix[row*o.dim:][:o.dim] {
		difference := float64(x) - float64(query[i])
		sum += difference * difference
	}
	return sum
}

// turn is which matrix a version holds: they come round in turn.
func (o *oracle) turn(version int) int { return (version - 1) % len(o.matrices) }

func (o *oracle) matrix(version int) []float32 { return o.matrices[o.turn(version)] }

// check says what is wrong with an answer to the query of that number. Rows that
// float32 cannot tell apart may come in either order, so it compares distances.
func (o *oracle) check(query int, got answer) error {
	matrix, want := o.matrix(got.Version), o.least[o.turn(got.Version)][query]
	if len(got.Neighbours) != len(want) {
		return fmt.Errorf("%d neighbours, want %d", len(got.Neighbours), len(want))
	}
	for rank, n := range got.Neighbours {
		sameRow := func(other neighbour) bool { return other.Row == n.Row }
		if n.Row < 0 || int(n.Row) >= len(matrix)/o.dim || slices.ContainsFunc(got.Neighbours[:rank], sameRow) {
			return fmt.Errorf("rank %d is row %d, which is absent or repeated", rank, n.Row)
		}
		exact := o.distance(matrix, int(n.Row), o.queries[query].Vector)
		if !o.near(float64(n.Distance), exact) {
			return fmt.Errorf("row %d is said to be at %g, but is at %g", n.Row, n.Distance, exact)
		}
		if !o.near(exact, want[rank]) {
			return fmt.Errorf("rank %d is row %d at %g, but should be at %g", rank, n.Row, exact, want[rank])
		}
	}
	return nil
}

// near allows for the rounding of two float32 distances. In any order of
// summing, each is off by at most about dim+2 parts in 2²⁴.
func (o *oracle) near(got, want float64) bool {
	return math.Abs(got-want) <= want*2*float64(o.dim+3)*0x1p-24
}
