package webgpu_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	_ "github.com/gpuasync/gpuasync/webgpu"
)

// A WGSL kernel, with a Go twin for machines that have no Vulkan driver.
func Example() {
	source := ops.Source{
		WGSL: `
			@group(0) @binding(0) var<storage, read_write> x: array<f32>;
			@group(0) @binding(1) var<uniform> factor: f32;

			@compute @workgroup_size(64)
			fn scale(@builtin(global_invocation_id) id: vec3<u32>) {
				if id.x < arrayLength(&x) { x[id.x] *= factor; }
			}`,
		Go: map[string]any{"scale": func(_ ops.Grid, x []float32, factor float32) {
			for i := range x {
				x[i] *= factor
			}
		}},
	}

	ctx := context.Background()
	dev, err := devctx.Open("webgpu")
	if errors.Is(err, devctx.ErrUnavailable) {
		dev, err = devctx.Open("cpu")
	}
	check(err)
	defer dev.Close()
	mod, err := ops.Load(ctx, dev, source)
	check(err)
	scale, err := mod.Kernel("scale")
	check(err)
	x, err := ops.Alloc[float32](dev, 3)
	check(err)
	defer x.Free()

	job := ops.Then(
		ops.Seq(x.Upload([]float32{1, 2, 3}), scale.Launch(ops.Grid1D(x.Len(), 64), x, float32(10))),
		x.Download())
	fmt.Println(job.Run(ctx, dev))
	// Output: [10 20 30] <nil>
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
