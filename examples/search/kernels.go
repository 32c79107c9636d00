package main

import (
	_ "embed"
	"math"

	"github.com/gpuasync/gpuasync/ops"
)

// A neighbour is a row and its squared Euclidean distance from the query. It has
// the layout of Neighbour in search.cu.
type neighbour struct {
	Row      int32   `json:"row"`
	Distance float32 `json:"distance"`
}

//go:embed search.ptx
var ptx string

var kernels = ops.Source{
	Name: "search",
	PTX:  ptx,
	Go:   map[string]any{"distances": distancesKernel, "nearest": nearestKernel},
}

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
func nearestKernel(_ ops.Grid, distances []float32, out []neighbour, rows, k int32) {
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
			best[at] = neighbour{int32(row), distance}
		}
	}
}
