package main

import (
	"math"

	"github.com/gpuasync/gpuasync/ops"
)

//go:generate go run github.com/gpuasync/gpuasync/cmd/gpuasync gen search.cu

// goForms are the kernels of search.cu again, for the cpu device.
var goForms = KernelsGo{Distances: distancesKernel, Nearest: nearestKernel}

const warp = 32

func warpPerRow(rows int) ops.Grid { return ops.Grid1D(rows*warp, 8*warp) }

var oneBlock = ops.Grid1D(1, 16*warp)

func distancesKernel(_ ops.Grid, matrix, query, out []float32, rows, dim int32) {
	for row := range int(rows) {
		var sum float32
		for i, x := range matrix[row*int(dim):][:dim] {
			difference := x - query[i]
			sum += difference * difference
		}
		out[row] = sum
	}
}

// nearestKernel keeps the best k so far in order. Of equals, the lower row comes first.
func nearestKernel(_ ops.Grid, distances []float32, out []KernelsNeighbour, rows, k int32) {
	best := out[:k]
	for i := range best {
		best[i].Distance = float32(math.Inf(1))
	}
	for row, distance := range distances[:rows] {
		at := len(best)
		for at > 0 && distance < best[at-1].Distance {
			at--
		}
		if at < len(best) {
			copy(best[at+1:], best[at:])
			best[at] = KernelsNeighbour{int32(row), distance}
		}
	}
}
