package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	maxK = 32
	// maxValues keeps the kernels' thread numbers within 32 bits.
	maxValues = 1 << 25
	// maxDim and maxMagnitude keep every squared distance finite as a float32.
	maxDim       = 4096
	maxMagnitude = 1e15
)

var errBadInput = errors.New("bad input")

// An index searches a matrix that stays on the device. It is safe for concurrent use.
type index struct {
	dev     *devctx.Device
	dim     int
	kernels *Kernels

	// Searches share mu: one that the scheduler set aside while it held a Mutex would stall them all.
	mu      sync.RWMutex
	matrix  *ops.Buffer[float32] // mu; never written once it is here
	version int                  // mu
}

// An answer is the nearest rows, nearest first, in one version of the matrix.
type answer struct {
	Version    int         `json:"version"`
	Neighbours []neighbour `json:"neighbours"`
}

// A neighbour is a row and its squared Euclidean distance from the query.
type neighbour struct {
	Row      int32   `json:"row"`
	Distance float32 `json:"distance"`
}

// newIndex starts with values as version 1.
func newIndex(ctx context.Context, dev *devctx.Device, dim int, values []float32) (_ *index, err error) {
	x := &index{dev: dev, dim: dim}
	if x.kernels, err = LoadKernels(ctx, dev, goForms); err != nil {
		return nil, err
	}
	if _, err = x.swap(ctx, values); err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}

// swap replaces the matrix. Searches under way finish on the old one, which is
// freed after the last of them. If swap fails, the old one stays.
func (x *index) swap(ctx context.Context, values []float32) (version int, err error) {
	if len(values) == 0 || len(values)%x.dim != 0 || len(values) > maxValues {
		return 0, fmt.Errorf("%w: %d values are not 1 to %d rows of %d", errBadInput, len(values), maxValues/x.dim, x.dim)
	}
	if err := checkValues(values); err != nil {
		return 0, err
	}
	next, err := ops.AllocUnzeroed[float32](x.dev, len(values))
	if err != nil {
		return 0, err
	}
	if _, err := next.Upload(values).Named("swap").Run(ctx, x.dev); err != nil {
		next.Free()
		return 0, err
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	x.matrix.Free()
	x.matrix = next
	x.version++
	return x.version, nil
}

// current returns a handle of the caller's own, which a swap leaves valid. Being
// read-only, it lets searches overlap on the device.
func (x *index) current() (matrix *ops.View[float32], version int, err error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	matrix, err = x.matrix.ReadOnly()
	return matrix, x.version, err
}

// search finds the k nearest rows, or all if there are fewer. It returns as soon as
// ctx ends.
func (x *index) search(ctx context.Context, query []float32, k int) (answer, error) {
	if err := x.checkQuery(query, k); err != nil {
		return answer{}, err
	}
	matrix, version, err := x.current()
	if err != nil {
		return answer{}, err
	}
	defer matrix.Free()
	rows := matrix.Len() / x.dim
	k = min(k, rows)

	// The device reuses freed memory, so these need no pool. Freeing is safe even while a
	// cancelled search still runs.
	vector, err1 := ops.AllocUnzeroed[float32](x.dev, x.dim)
	distances, err2 := ops.AllocUnzeroed[float32](x.dev, rows)
	nearest, err3 := ops.AllocUnzeroed[KernelsNeighbour](x.dev, maxK)
	defer func() { vector.Free(); distances.Free(); nearest.Free() }()
	if err := errors.Join(err1, err2, err3); err != nil {
		return answer{}, err
	}

	job := ops.Then(
		ops.Seq(
			vector.Upload(query),
			x.kernels.Distances(warpPerRow(rows), matrix, vector, distances, int32(rows), int32(x.dim)),
			x.kernels.Nearest(oneBlock, distances, nearest, int32(rows), int32(k))),
		nearest.Download())
	// Under overload a search waits on the host, where its deadline drops it at no cost to the device.
	found, err := job.Named("search").Run(ctx, x.dev)
	if err != nil {
		return answer{}, err
	}
	neighbours := make([]neighbour, k)
	for i := range neighbours {
		neighbours[i] = neighbour(found[i])
	}
	return answer{version, neighbours}, nil
}

func (x *index) checkQuery(query []float32, k int) error {
	switch {
	case len(query) != x.dim:
		return fmt.Errorf("%w: the vector has %d values, want %d", errBadInput, len(query), x.dim)
	case k < 1 || k > maxK:
		return fmt.Errorf("%w: k is %d, want 1 to %d", errBadInput, k, maxK)
	}
	return checkValues(query)
}

func checkValues(values []float32) error {
	for i, x := range values {
		if x := float64(x); math.IsNaN(x) || math.Abs(x) > maxMagnitude {
			return fmt.Errorf("%w: value %d is %g; want a number within ±%g", errBadInput, i, x, maxMagnitude)
		}
	}
	return nil
}

// close follows the last search and swap.
func (x *index) close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.matrix.Free()
	x.kernels.Module.Close()
}
