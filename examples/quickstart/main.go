// Quickstart computes y = a*x + y on the GPU if there is one, and otherwise on the
// cpu device, and checks the result.
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

//go:embed saxpy.ptx
var ptx string

// goKernels is the same kernel for the cpu device.
var goKernels = map[string]any{
	"saxpy": func(_ ops.Grid, a float32, x, y []float32, n int32) {
		for i := range n {
			y[i] += a * x[i]
		}
	},
}

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dev, err := devctx.Open("auto")
	if err != nil {
		return err
	}
	defer dev.Close()
	fmt.Printf("running on %s, %s\nwhy: %s\n", dev, dev.Info().Name, dev.Info().Reason)

	mod, err := ops.Load(ctx, dev, ops.Source{PTX: ptx, Go: goKernels})
	if err != nil {
		return err
	}
	saxpy, err := mod.Kernel("saxpy")
	if err != nil {
		return err
	}

	const n, a = 1 << 20, float32(2)
	hx := make([]float32, n)
	for i := range hx {
		hx[i] = float32(i)
	}
	x, err := ops.Alloc[float32](dev, n)
	if err != nil {
		return err
	}
	defer x.Free()
	y, err := ops.Alloc[float32](dev, n)
	if err != nil {
		return err
	}
	defer y.Free()

	job := ops.Then(
		ops.Seq(x.Upload(hx), y.Fill(1), saxpy.Launch(ops.Grid1D(n, 256), a, ops.In(x), y, int32(n))),
		y.Download())
	out, err := job.Submit(ctx, dev).Await(ctx)
	if err != nil {
		return err
	}

	for i, x := range hx {
		if want := a*x + 1; out[i] != want {
			return fmt.Errorf("y[%d] = %v, want %v", i, out[i], want)
		}
	}
	fmt.Printf("all %d results are right\n", n)
	return nil
}
