package blas_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/blas"
	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func TestMain(m *testing.M) {
	// This asks cuBLAS for TF32, which every product must do without all the same.
	if err := os.Setenv("NVIDIA_TF32_OVERRIDE", "1"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// open skips the test on a GPU host that has no cuBLAS.
func open(t *testing.T) *devctx.Device {
	t.Helper()
	dev := testdev.Open(t, testdev.Name())
	if err := newTrial(t, dev, float32s, blas.Shape{M: 1, N: 1, K: 1}, 0).attempt(nil, 0); errors.Is(err, cudaffi.ErrNoLibrary) {
		t.Skip(err)
	}
	return dev
}

// A number is a type of element, and the relative errors of rounding to it and to its sums.
type number[T blas.Float] struct {
	from              func(float64) T
	to                func(T) float64
	rounding, summing float64
}

var (
	float32s = number[float32]{func(x float64) float32 { return float32(x) }, func(x float32) float64 { return float64(x) }, 0x1p-24, 0x1p-24}
	float64s = number[float64]{func(x float64) float64 { return x }, func(x float64) float64 { return x }, 0x1p-53, 0x1p-53}
	float16s = number[ops.Float16]{
		func(x float64) ops.Float16 { return ops.NewFloat16(float32(x)) },
		func(x ops.Float16) float64 { return float64(x.Float32()) }, 0x1p-11, 0x1p-24,
	}
	bfloat16s = number[ops.BFloat16]{
		func(x float64) ops.BFloat16 { return ops.NewBFloat16(float32(x)) },
		func(x ops.BFloat16) float64 { return float64(x.Float32()) }, 0x1p-8, 0x1p-24,
	}
)

const alpha = 1.5

// A trial is a product with buffers of its own, which are longer than the shape needs.
// For an odd M they are misaligned too.
type trial[T blas.Float] struct {
	number[T]
	blas.Shape
	t       *testing.T
	dev     *devctx.Device
	beta    float64
	a, b, c *ops.Buffer[T]
	gemm    ops.Op[ops.Void]
}

func newTrial[T blas.Float](t *testing.T, dev *devctx.Device, n number[T], s blas.Shape, beta float64) *trial[T] {
	t.Helper()
	alloc := func(matrix, stride int) *ops.Buffer[T] {
		whole := testdev.Must(ops.Alloc[T](dev, 1+max(s.Batch-1, 0)*stride+matrix+2))(t)
		defer whole.Free()
		part := testdev.Must(whole.Slice(s.M%2, whole.Len()))(t)
		t.Cleanup(part.Free)
		return part
	}
	r := &trial[T]{number: n, Shape: s, t: t, dev: dev, beta: beta}
	r.a, r.b, r.c = alloc(s.M*s.K, s.StrideA), alloc(s.K*s.N, s.StrideB), alloc(s.M*s.N, s.StrideC)
	r.gemm = blas.Gemm(s, alpha, r.a, r.b, beta, r.c)
	return r
}

// attempt runs the product, or else a graph of it, on new operands and checks all of c.
func (r *trial[T]) attempt(g *graph.Graph, seed uint64) error {
	random := rand.New(rand.NewPCG(seed, 1))
	fill := func(buffer *ops.Buffer[T]) []T {
		values := make([]T, buffer.Len())
		for i := range values {
			values[i] = r.from(2*random.Float64() - 1)
		}
		return values
	}
	a, b, c, multiply := fill(r.a), fill(r.b), fill(r.c), r.gemm
	if r.beta == 0 && r.M*r.N > 0 {
		c[0] = r.from(math.NaN())
	}
	if g != nil {
		multiply = g.Replay()
	}
	got, err := ops.Then(ops.Seq(r.a.Upload(a), r.b.Upload(b), r.c.Upload(c), multiply), r.c.Download()).Run(r.t.Context(), r.dev)
	if err != nil {
		return err
	}
	want, slack := r.reference(a, b, c)
	for i := range want {
		if !(math.Abs(r.to(got[i])-want[i]) <= slack[i]) {
			return fmt.Errorf("%+v, beta %v: element %d is %v, want %v within %.2g", r.Shape, r.beta, i, r.to(got[i]), want[i], slack[i])
		}
	}
	return nil
}

// reference is c as it should be, in float64, and the error that rounding can explain.
func (r *trial[T]) reference(a, b, c []T) (want, slack []float64) {
	want, slack = make([]float64, len(c)), make([]float64, len(c))
	for i := range c {
		want[i] = r.to(c[i])
	}
	at := func(transposed bool, row, column, rows, columns int) int {
		if transposed {
			return column*rows + row
		}
		return row*columns + column
	}
	for n := range max(r.Batch, 1) {
		for cell := range r.M * r.N {
			i, sum := n*r.StrideC+cell, 0.0
			if r.beta != 0 {
				sum = r.beta * want[i]
			}
			magnitude := math.Abs(sum)
			for k := range r.K {
				term := alpha * r.to(a[n*r.StrideA+at(r.TransA, cell/r.N, k, r.M, r.K)]) * r.to(b[n*r.StrideB+at(r.TransB, k, cell%r.N, r.K, r.N)])
				sum, magnitude = sum+term, magnitude+math.Abs(term)
			}
			// Errors of random sign add up as a square root. This is tight enough to refuse TF32.
			want[i], slack[i] = sum, 8*math.Sqrt(float64(r.K+2))*r.summing*magnitude+2*r.rounding*max(math.Abs(sum), 0x1p-14)
		}
	}
	return want, slack
}

var shapes = []blas.Shape{
	{M: 1, N: 1, K: 1},
	{M: 3, N: 5, K: 7},
	{M: 64, N: 48, K: 32},
	{M: 2, N: 8, K: 2048},
	{M: 5, N: 3, K: 4, Batch: 1, StrideA: 1000},
	{M: 5, N: 3, K: 6, Batch: 3, StrideA: 31, StrideB: 18, StrideC: 17},
	{M: 16, N: 8, K: 24, Batch: 4, StrideA: 16 * 24, StrideC: 16 * 8},
	{M: 16, N: 8, K: 24, Batch: 2, StrideB: 24 * 8, StrideC: 16 * 8},
	{M: 0, N: 3, K: 4},
	{M: 3, N: 0, K: 4, Batch: 2, StrideA: 12},
	{M: 3, N: 5, K: 0},
	{M: 16, N: 8, K: 0, Batch: 3, StrideC: 16 * 8},
}

func tryShapes[T blas.Float](t *testing.T, dev *devctx.Device, n number[T], captures bool) {
	t.Run(fmt.Sprintf("%T", n.from(0)), func(t *testing.T) {
		tryZeroAlpha(t, dev, n)
		for _, s := range shapes {
			for i := range uint64(8) {
				s.TransA, s.TransB = i&1 != 0, i&2 != 0
				r := newTrial(t, dev, n, s, -0.25*float64(i&4))
				if err := r.attempt(nil, i); err != nil {
					t.Error(err)
				}
				if captures {
					g := testdev.Must(graph.Capture(dev, r.gemm))(t)
					if err := errors.Join(r.attempt(g, i+8), r.attempt(g, i+16)); err != nil {
						t.Error("replayed:", err)
					}
					g.Close()
				}
			}
		}
	})
}

// tryZeroAlpha wants c scaled by beta alone, whatever a and b hold, and even if they hold nothing.
func tryZeroAlpha[T blas.Float](t *testing.T, dev *devctx.Device, n number[T]) {
	for s, alpha := range map[blas.Shape]float64{
		{M: 3, N: 5, K: 7}: 0, {M: 64, N: 64, K: 64}: math.Copysign(0, -1), {M: 3, N: 5}: math.Inf(1),
		{M: 16, N: 8, K: 24, Batch: 2, StrideB: 24 * 8, StrideC: 16 * 8}: 0,
	} {
		batch := max(s.Batch, 1)
		a, b := testdev.Must(ops.Alloc[T](dev, s.M*s.K))(t), testdev.Must(ops.Alloc[T](dev, batch*s.K*s.N))(t)
		c := testdev.Must(ops.Alloc[T](dev, batch*s.M*s.N))(t)
		fills := ops.Seq(a.Fill(n.from(math.NaN())), b.Fill(n.from(math.Inf(1))), c.Fill(n.from(3)))
		got := testdev.Must(ops.Then(ops.Seq(fills, blas.Gemm(s, alpha, a, b, 2, c)), c.Download()).Run(t.Context(), dev))(t)
		if i := slices.IndexFunc(got, func(x T) bool { return n.to(x) != 6 }); i >= 0 {
			t.Errorf("%T, %+v, alpha %v: element %d is %v, want 6", got, s, alpha, i, n.to(got[i]))
		}
		a.Free()
		b.Free()
		c.Free()
	}
}

func tryTypes(t *testing.T, dev *devctx.Device, captures bool) {
	tryShapes(t, dev, float32s, captures)
	tryShapes(t, dev, float64s, captures)
	tryShapes(t, dev, float16s, captures)
	tryShapes(t, dev, bfloat16s, captures)
}

func TestAgainstFloat64(t *testing.T) { tryTypes(t, open(t), true) }

// A small result with a long sum is what cuBLAS splits up, by way of a workspace.
func TestGraphsAndLanesAtOnce(t *testing.T) {
	dev := open(t)
	var all sync.WaitGroup
	for id := range uint64(8) {
		r := newTrial(t, dev, float32s, blas.Shape{M: 4, N: 8, K: 4096, TransB: id%2 == 0}, 0)
		all.Go(func() {
			for round := range uint64(3) {
				inner, errInner := graph.Capture(dev, ops.Seq(r.gemm, r.gemm))
				outer, errOuter := graph.Capture(dev, ops.Seq(inner.Replay(), inner.Replay()))
				seed := 100*id + 10*round
				err := errors.Join(errInner, errOuter, r.attempt(inner, seed), r.attempt(nil, seed+1))
				inner.Close()
				if err := errors.Join(err, r.attempt(outer, seed+2)); err != nil {
					t.Error(err)
				}
				outer.Close()
			}
		})
	}
	all.Wait()
}

func TestViewsAndHostBuffers(t *testing.T) {
	dev := open(t)
	a, c := testdev.Must(ops.Alloc[float64](dev, 4))(t), testdev.Must(ops.AllocHost[float64](dev, 4))(t)
	view := testdev.Must(a.ReadOnly())(t)
	testdev.Must(ops.Seq(a.Upload([]float64{1, 2, 3, 4}), blas.Gemm(blas.Shape{M: 2, N: 2, K: 2}, 1, view, view, 0, c)).Run(t.Context(), dev))(t)
	if err := c.Access(t.Context(), func(got []float64) error {
		if [4]float64(got) != [4]float64{7, 10, 15, 22} {
			return fmt.Errorf("the square is %v", got)
		}
		return nil
	}); err != nil {
		t.Error(err)
	}
}

func TestAFreedOperandWhoseMemoryIsReused(t *testing.T) {
	dev, _ := gputest.Open(t)
	b, freed := testdev.Must(ops.Alloc[float32](dev, 1))(t), testdev.Must(ops.Alloc[float32](dev, 1))(t)
	defer b.Free()
	freed.Free()
	reuses := testdev.Must(ops.Alloc[float32](dev, 1))(t)
	defer reuses.Free()
	one := blas.Shape{M: 1, N: 1, K: 1}
	testdev.WantEach(t, ops.ErrFreed,
		testdev.ErrOf(blas.Gemm(one, 1, freed, b, 0, reuses).Run(t.Context(), dev)),
		testdev.ErrOf(blas.Gemm(one, 1, reuses, b, 0, freed).Run(t.Context(), dev)))
}

func TestRefusals(t *testing.T) {
	dev, _ := gputest.Open(t)
	whole := testdev.Must(ops.Alloc[float32](dev, 36))(t)
	defer whole.Free()
	part := func(lo, hi int) *ops.Buffer[float32] {
		b := testdev.Must(whole.Slice(lo, hi))(t)
		t.Cleanup(b.Free)
		return b
	}
	a, b, c, fits := part(0, 12), part(12, 24), part(24, 36), blas.Shape{M: 3, N: 3, K: 4}
	gemm := func(s blas.Shape) ops.Step { return blas.Gemm(s, 1, a, b, 0, c) }
	for phrase, op := range map[string]ops.Step{
		"are 1, -1, 1 and 1":                   gemm(blas.Shape{M: 1, N: -1, K: 1}),
		"StrideA and StrideB are both 0":       gemm(blas.Shape{M: 2, N: 2, K: 2, Batch: 2, StrideC: 4}),
		"are 1, 1, 1 and -1":                   gemm(blas.Shape{M: 1, N: 1, K: 1, Batch: -1}),
		"are 4294967296, ":                     gemm(blas.Shape{M: 1 << 32, N: 1 << 32, K: 1 << 32}),
		"a has 12 elements, too few for 4×4":   gemm(blas.Shape{M: 4, N: 1, K: 4}),
		"b has 12 elements, too few for 4×4":   gemm(blas.Shape{M: 1, N: 4, K: 4}),
		"c has 12 elements, too few for 4×4":   gemm(blas.Shape{M: 4, N: 4, K: 1}),
		"3 matrices of 2×2 with a stride of 5": gemm(blas.Shape{M: 2, N: 2, K: 2, Batch: 3, StrideA: 5, StrideC: 4}),
		"with a stride of 9223":                gemm(blas.Shape{M: 2, N: 2, K: 2, Batch: 3, StrideB: math.MaxInt, StrideC: 4}),
		"stride of b, -1":                      gemm(blas.Shape{M: 2, N: 2, K: 2, Batch: 2, StrideB: -1, StrideC: 4}),
		"StrideC is 3":                         gemm(blas.Shape{M: 2, N: 2, K: 2, Batch: 2, StrideC: 3}),
		"c overlaps a":                         blas.Gemm(fits, 1, a, b, 0, a),
		"c overlaps b":                         blas.Gemm(fits, 1, a, b, 0, part(23, 36)),
		"a: invalid argument: nil":             blas.Gemm(fits, 1, nil, b, 0, c),
		"c: invalid argument: nil":             blas.Gemm(fits, 1, a, b, 0, (*ops.Buffer[float32])(nil)),
	} {
		err := testdev.ErrOf(ops.Seq(whole.Fill(1), op).Run(t.Context(), dev))
		testdev.WantError(t, err, devctx.ErrInvalid, "gemm", phrase)
		testdev.WantError(t, err, ops.ErrNotStarted)
	}
	// Only the part of a buffer that the shape covers counts.
	if got := testdev.Must(ops.Then(blas.Gemm(fits, 1, whole, b, 0, c), c.Download()).Run(t.Context(), dev))(t); got[0] != 0 {
		t.Errorf("a refused op has run: c is %v", got)
	}

	other := testdev.Open(t, "cpu")
	testdev.WantError(t, testdev.ErrOf(ops.Seq(gemm(fits)).Run(t.Context(), other)), ops.ErrForeign)
	a.Free()
	testdev.WantError(t, testdev.ErrOf(ops.Seq(gemm(fits)).Run(t.Context(), dev)), ops.ErrFreed)
}
