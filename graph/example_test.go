package graph_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

var source = ops.Source{Go: map[string]any{
	"scale": func(_ ops.Grid, x []float32, by float32) {
		for i := range x {
			x[i] *= by
		}
	},
}}

func Example() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	scale := must(must(ops.Load(ctx, dev, source)).Kernel("scale"))
	x := must(ops.Alloc[float32](dev, 3))
	defer x.Free()

	double := scale.Launch(ops.Grid1D(3, 256), x, float32(2))
	quadruple := must(graph.Capture(dev, ops.Seq(double, double)))
	defer quadruple.Close()

	job := ops.Seq(x.Upload([]float32{1, 2, 3}), quadruple.Replay(), quadruple.Replay())
	fmt.Println(must(ops.Then(job, x.Download()).Run(ctx, dev)))
	// Output: [16 32 48]
}

func ExampleParam() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	scale := must(must(ops.Load(ctx, dev, source)).Kernel("scale"))
	x := must(ops.Alloc[float32](dev, 3))
	defer x.Free()

	factor := graph.NewParam[float32](2)
	g := must(graph.Capture(dev, ops.Seq(x.Fill(1), scale.Launch(ops.Grid1D(3, 256), x, factor))))
	defer g.Close()

	fmt.Println(must(ops.Then(g.Replay(factor.Is(10)), x.Download()).Run(ctx, dev)))
	fmt.Println(must(ops.Then(g.Replay(), x.Download()).Run(ctx, dev)))
	// Output:
	// [10 10 10]
	// [2 2 2]
}

func ExampleCapture_refused() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[float32](dev, 3))
	defer x.Free()

	_, err := graph.Capture(dev, ops.Seq(x.Fill(1), x.Download()))
	fmt.Println(err)
	// Output: capture op fill+download: download cannot be captured: it copies a Go slice; copy from or to a HostBuffer instead
}

func ExamplePool() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[float32](dev, 3))
	defer x.Free()

	pool := must(graph.NewPool(dev))
	released := make(chan struct{})
	if err := pool.HoldFunc(func() { close(released) }); err != nil {
		log.Fatal(err)
	}
	g := must(pool.Capture(x.Fill(1)))

	pool.Close()
	fmt.Println("held for the graph:", pool.Len())
	g.Close()
	<-released
	fmt.Println("held after it:", pool.Len())
	// Output:
	// held for the graph: 1
	// held after it: 0
}
