package ops

// A Grid is the shape of a launch, in x, y and z. A y or z of 0 counts as 1.
type Grid struct {
	// Blocks is the size of the grid, and Threads of each block.
	Blocks, Threads [3]int
	// SharedBytes is the dynamic shared memory of each block. It may exceed 48 KiB,
	// up to what the device has.
	SharedBytes int
}

// Grid1D has at least n threads, and at least one block, in blocks of the given size.
func Grid1D(n, threads int) Grid { return Grid3D([3]int{n, 1, 1}, [3]int{threads, 1, 1}) }

// Grid2D is like [Grid1D] in two dimensions.
func Grid2D(size, threads [2]int) Grid {
	return Grid3D([3]int{size[0], size[1], 1}, [3]int{threads[0], threads[1], 1})
}

// Grid3D is like [Grid1D] in three dimensions.
func Grid3D(size, threads [3]int) Grid {
	g := Grid{Threads: threads}
	for axis, n := range size {
		g.Blocks[axis] = n // if negative, Launch refuses it
		if n >= 0 {
			g.Blocks[axis] = max(n-1, 0)/max(threads[axis], 1) + 1
		}
	}
	return g
}
