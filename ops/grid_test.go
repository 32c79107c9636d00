package ops_test

import (
	"math"
	"testing"

	"github.com/gpuasync/gpuasync/ops"
)

func TestGridHasTheFewestBlocksThatCover(t *testing.T) {
	for threads := 1; threads <= 40; threads++ {
		for n := 1; n <= 200; n++ {
			if blocks := ops.Grid1D(n, threads).Blocks[0]; blocks*threads < n || (blocks-1)*threads >= n {
				t.Fatalf("%d elements in blocks of %d got %d blocks", n, threads, blocks)
			}
		}
	}
}

func TestGridShapes(t *testing.T) {
	type xyz = [3]int
	for name, c := range map[string]struct {
		grid            ops.Grid
		blocks, threads xyz
	}{
		"no elements": {ops.Grid1D(0, 256), xyz{1, 1, 1}, xyz{256, 1, 1}},
		"no overflow": {ops.Grid1D(math.MaxInt, 2), xyz{math.MaxInt/2 + 1, 1, 1}, xyz{2, 1, 1}},
		"2-D":         {ops.Grid2D([2]int{33, 16}, [2]int{16, 8}), xyz{3, 2, 1}, xyz{16, 8, 1}},
		"3-D":         {ops.Grid3D(xyz{8, 9, 10}, xyz{8, 4, 2}), xyz{1, 3, 5}, xyz{8, 4, 2}},
		// Mistakes are kept, for Launch to refuse.
		"negative size": {ops.Grid1D(-5, 256), xyz{-5, 1, 1}, xyz{256, 1, 1}},
		"no threads":    {ops.Grid1D(7, 0), xyz{7, 1, 1}, xyz{0, 1, 1}},
	} {
		if want := (ops.Grid{Blocks: c.blocks, Threads: c.threads}); c.grid != want {
			t.Errorf("%s: got %+v, want %+v", name, c.grid, want)
		}
	}
}
