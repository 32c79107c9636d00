package main

import (
	"context"
	_ "embed"
	"errors"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

var (
	//go:embed collatz.ptx
	ptx string
	//go:embed collatz.wgsl
	wgsl string
)

// collatz is one kernel in three forms. Each device takes the one that it can run.
var collatz = ops.Source{Name: "collatz", PTX: ptx, WGSL: wgsl, Go: map[string]any{"collatz": collatzInGo}}

func collatzInGo(_ ops.Grid, starts, steps []uint32, limit, n uint32) {
	for i, x := range starts[:n] {
		for steps[i] = 0; x != 1 && steps[i] < limit; steps[i]++ {
			if x%2 == 0 {
				x /= 2
			} else {
				x = 3*x + 1
			}
		}
	}
}

// countSteps runs the job on the named device. Nothing in it depends on the provider.
func countSteps(ctx context.Context, device string, src ops.Source, starts []uint32) (counts []uint32, err error) {
	dev, err := devctx.Open(device)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	mod, err := ops.Load(ctx, dev, src)
	if err != nil {
		return nil, err
	}
	kernel, err := mod.Kernel("collatz")
	if err != nil {
		return nil, err
	}
	n := len(starts)
	in, err := ops.Alloc[uint32](dev, n)
	if err != nil {
		return nil, err
	}
	defer in.Free()
	out, err := ops.Alloc[uint32](dev, n)
	if err != nil {
		return nil, err
	}
	defer out.Free()

	const limit = uint32(1000)
	launch := kernel.Launch(ops.Grid1D(n, 256), ops.In(in), ops.Out(out), limit, uint32(n))
	return ops.Then(ops.Seq(in.Upload(starts), launch), out.Download()).Run(ctx, dev)
}
