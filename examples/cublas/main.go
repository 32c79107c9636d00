// Cublas multiplies matrices with cuBLAS, loaded without cgo and called in a raw
// session. It runs the session as an op, then as a captured graph, and checks each
// result against a float64 reference.
//
// Without CUDA or cuBLAS it says why and does nothing. That is a failure only if
// GPUASYNC_DEVICE asks for cuda.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

var errNotCUDA = errors.New("cuBLAS needs a CUDA device")

func main() {
	log.SetFlags(0)
	err := run(context.Background(), "auto")
	if excused(err, os.Getenv("GPUASYNC_DEVICE")) {
		fmt.Println("nothing was computed:", err)
	} else if err != nil {
		log.Fatal(err)
	}
}

// excused reports whether err says only that something is absent which nobody asked for.
func excused(err error, asked string) bool {
	absent := errors.Is(err, errNotCUDA) || errors.Is(err, cudaffi.ErrNoLibrary)
	return absent && !strings.HasPrefix(asked, "cuda")
}

func run(ctx context.Context, device string) error {
	dev, err := devctx.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close() // frees the buffers and destroys the cached handles
	fmt.Printf("running on %s, %s\nwhy: %s\n", dev, dev.Info().Name, dev.Info().Reason)
	if dev.Info().Provider != "cuda" {
		return fmt.Errorf("%w, not %s", errNotCUDA, dev)
	}
	lib, err := loadCublas()
	if err != nil {
		return err
	}
	fmt.Println("using", lib.path)

	p := product{m: 300, n: 200, k: 120, alpha: 1.5, beta: -0.5}
	a, errA := ops.Alloc[float32](dev, p.m*p.k)
	b, errB := ops.Alloc[float32](dev, p.k*p.n)
	c, errC := ops.Alloc[float32](dev, p.m*p.n)
	if err := errors.Join(errA, errB, errC); err != nil {
		return err
	}
	// Each attempt has new operands, so an earlier result cannot pass for it.
	attempt := func(name string, multiply ops.Step, seed uint64) error {
		in := p.random(seed)
		job := ops.Then(ops.Seq(a.Upload(in.a), b.Upload(in.b), c.Upload(in.c), multiply), c.Download())
		got, err := job.Submit(ctx, dev).Await(ctx)
		if err == nil {
			err = p.check(in, got)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Printf("%s: %dx%d times %dx%d is right\n", name, p.m, p.k, p.k, p.n)
		return nil
	}

	gemm := lib.gemm(p, a, b, c)
	if err := attempt("session", gemm, 0); err != nil {
		return err
	}
	g, err := graph.Capture(dev, gemm)
	if err != nil {
		return err
	}
	defer g.Close()
	for replay := uint64(1); replay <= 3; replay++ {
		if err := attempt(fmt.Sprint("replay ", replay), g.Replay(), replay); err != nil {
			return err
		}
	}
	return nil
}
