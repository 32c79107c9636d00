package ops_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()

	// Add PTX to the source, and the rest runs unchanged on "cuda".
	module := must(ops.Load(ctx, dev, ops.Source{Go: map[string]any{
		"saxpy": func(_ ops.Grid, a float32, x, y []float32, n int32) {
			for i := range n {
				y[i] += a * x[i]
			}
		},
	}}))
	saxpy := must(module.Kernel("saxpy"))

	const n = 4
	x, y := must(ops.Alloc[float32](dev, n)), must(ops.Alloc[float32](dev, n))
	defer x.Free()
	defer y.Free()

	job := ops.Then(
		ops.Seq(
			x.Upload([]float32{1, 2, 3, 4}),
			y.Fill(1),
			saxpy.Launch(ops.Grid1D(n, 256), float32(10), ops.In(x), y, int32(n))),
		y.Download())
	fmt.Println(job.Name(), must(job.Run(ctx, dev)))
	// Output: upload+fill+saxpy+… [11 21 31 41]
}

func ExampleOp_Submit() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[int32](dev, 3))

	// Ops on one buffer take effect in submission order, with no waiting in between.
	x.Fill(1).Submit(ctx, dev)
	before := x.Download().Submit(ctx, dev)
	x.Fill(2).Submit(ctx, dev)
	after := x.Download().Submit(ctx, dev)
	x.Free() // the memory lasts until those ops have ended

	fmt.Println(must(before.Await(ctx)), must(after.Await(ctx)))
	// Output: [1 1 1] [2 2 2]
}

func ExampleSeq_refused() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[int32](dev, 3))
	defer x.Free()

	_, err := ops.Seq(x.Fill(7), x.Upload([]int32{1, 2})).Run(ctx, dev)
	fmt.Println(errors.Is(err, devctx.ErrInvalid), err)
	fmt.Println(must(x.Download().Run(ctx, dev)))
	// Output:
	// true op fill+upload: upload: invalid argument: the destination has 3 elements and the source 2; slice the longer
	// [0 0 0]
}

func ExampleZip() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	labels, scores := must(ops.Alloc[int32](dev, 2)), must(ops.Alloc[float32](dev, 2))
	defer labels.Free()
	defer scores.Free()

	job := ops.Then(ops.Seq(labels.Fill(7), scores.Fill(0.5)), ops.Zip(labels.Download(), scores.Download()))
	both := must(job.Run(context.Background(), dev))
	fmt.Println(both.First, both.Second)
	// Output: [7 7] [0.5 0.5]
}

func ExampleBuffer_Slice() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[int32](dev, 5))
	defer x.Free()
	middle := must(x.Slice(1, 4))
	defer middle.Free()

	fmt.Println(must(ops.Then(middle.Fill(9), x.Download()).Run(context.Background(), dev)))
	// Output: [0 9 9 9 0]
}

func ExampleHostBuffer_Access() {
	ctx := context.Background()
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x, pinned := must(ops.Alloc[int32](dev, 3)), must(ops.AllocHost[int32](dev, 3))
	defer x.Free()
	defer pinned.Free()

	copied := ops.Seq(x.Fill(5), ops.Copy(pinned, x)).Submit(ctx, dev)
	err := pinned.Access(ctx, func(elements []int32) error { // waits for the copy
		fmt.Println(elements)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	must(copied.Await(ctx))
	// Output: [5 5 5]
}

func ExampleRaw() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	x := must(ops.Alloc[int32](dev, 4))
	defer x.Free()

	// On CUDA, hand s.Stream and s.Pointer to a library instead.
	sum := ops.Raw("sum", func(s *ops.Session) (total int32, err error) {
		elements, err := ops.Elements(s, x)
		for _, element := range elements {
			total += element
		}
		return total, err
	}, ops.In(x))
	fmt.Println(must(ops.Then(x.Upload([]int32{1, 2, 3, 4}), sum).Run(context.Background(), dev)))
	// Output: 10
}

func ExampleCached() {
	dev := must(devctx.Open("cpu"))
	defer dev.Close()
	stream := must(dev.NewStream(0))
	defer stream.Close()

	type handle struct{}
	create := func() (handle, error) {
		fmt.Println("create")
		return handle{}, nil
	}
	use := ops.Raw("use", func(s *ops.Session) (handle, error) {
		defer fmt.Println("use")
		return ops.Cached(s, create, func(handle) { fmt.Println("destroy") })
	})
	must(use.Run(context.Background(), stream))
	must(use.Run(context.Background(), stream))
	// Output:
	// create
	// use
	// use
	// destroy
}

func ExampleNewFloat16() {
	fmt.Println(ops.NewFloat16(3.14159).Float32(), ops.NewBFloat16(1000.5).Float32(), ops.NewFloat16(1e6).Float32())
	// Output: 3.140625 1000 +Inf
}
