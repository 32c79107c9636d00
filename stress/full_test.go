package stress

import (
	"errors"
	"flag"
	"testing"
	"time"

	"github.com/gpuasync/gpuasync/blas"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

var mayFillGPU = flag.Bool("fill", false, "run the tests that take all of the GPU's memory")

// deepStack needs 4 KiB of stack for each thread that the GPU can hold.
const deepStack = `
extern "C" __global__ void deep(unsigned *x, int at) {
    volatile unsigned frame[1024];
    for (int i = 0; i < 1024; i++) frame[i] = i;
    *x = frame[at];
}`

// fillAndFree leaves all of the GPU's memory as dev's spare.
func fillAndFree(t *testing.T, dev *devctx.Device) {
	t.Helper()
	for {
		b, err := ops.AllocUnzeroed[byte](dev, 64<<20)
		switch {
		case err == nil:
			defer b.Free()
		case !errors.Is(err, devctx.ErrOutOfMemory):
			t.Fatal(err)
		default:
			return
		}
	}
}

func TestSpareMemoryStarvesNothing(t *testing.T) {
	if !*mayFillGPU {
		t.Skip("give -fill, on a GPU that nothing else is using")
	}
	ctx, hoarder, dev := t.Context(), testdev.Open(t, testdev.Name()), testdev.Open(t, testdev.Name())
	x, y := testdev.Must(ops.Alloc[float32](dev, 1<<20))(t), testdev.Must(ops.Alloc[float32](dev, 1<<20))(t)
	half := testdev.Must(ops.Alloc[ops.Float16](dev, 2<<20))(t)
	out := testdev.Must(ops.Alloc[uint32](dev, 1))(t)
	deep := testdev.Must(testdev.Must(ops.Load(ctx, dev, ops.Source{CUDA: deepStack}))(t).Kernel("deep"))(t)
	run := func(op ops.Op[ops.Void]) func() error {
		return func() error { return testdev.ErrOf(op.Run(ctx, dev)) }
	}
	square := blas.Shape{M: 1024, N: 1024, K: 1024}
	for _, need := range []struct {
		name string
		try  func() error
	}{
		{"the first Gemm", run(blas.Gemm(square, 1, x, x, 0, y))},
		{"a Gemm of another type", run(blas.Gemm(square, 1, half.Range(0, 1<<20), half.Range(0, 1<<20), 1, half.Range(1<<20, 2<<20)))},
		{"a kernel with a stack", run(deep.Launch(ops.Grid1D(1, 1), out, int32(7)))},
		{"Load", func() error {
			return testdev.ErrOf(ops.Load(ctx, dev, ops.Source{PTX: ".version 7.0\n.target sm_70\n.address_size 64\n.visible .global .b8 table[67108864];\n.visible .entry f() { ret; }"}))
		}},
		{"Capture", func() error { return testdev.ErrOf(graph.Capture(dev, blas.Gemm(square, 1, x, x, 0, y))) }},
		{"Alloc", func() error { return testdev.ErrOf(ops.Alloc[byte](dev, 1<<30)) }},
	} {
		fillAndFree(t, hoarder)
		if err := need.try(); err != nil {
			t.Errorf("%s: %v", need.name, err)
		}
	}

	fillAndFree(t, hoarder)
	start := time.Now()
	for hoarder.Stats().ReservedBytes > 0 && time.Since(start) < testdev.Patience {
		time.Sleep(10 * time.Millisecond)
	}
	if left := hoarder.Stats().ReservedBytes; left > 0 {
		t.Errorf("%s were not given back unasked", mebibytes(left))
	}
	t.Logf("a full GPU's spare went back unasked in %v", time.Since(start))
}
