package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/blas"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

//go:generate go run github.com/gpuasync/gpuasync/cmd/gpuasync gen kernels.cu

// goForms is the kernel of kernels.cu again, for the cpu device.
var goForms = KernelsGo{Activate: func(_ ops.Grid, x, bias []float32, lowest float32, width, n int32) {
	for i := range n {
		x[i] = max(x[i]+bias[i%width], lowest)
	}
}}

// Each worker has a graph for each size of batch.
const workers, largestBatch = 4, 256

var sizes = []int{1, 4, 16, 32, 64, 128, largestBatch}

// A service turns a model's inputs into its outputs. Its workers only read the model, so
// their batches can overlap.
type service struct {
	*batch.Batcher[[]float32, []float32]
	model
	dev             *devctx.Device
	kernels         *Kernels
	weights, biases []*ops.Buffer[float32]
	frees           []func() // of all that it has on the device
}

func newService(ctx context.Context, dev *devctx.Device, m model) (_ *service, err error) {
	s := &service{model: m, dev: dev}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	var team [workers]*worker
	for i := range team {
		if team[i], err = s.newWorker(); err != nil {
			return nil, err
		}
	}
	// Inline holds, because serve waits only in calls that end with its context.
	cfg := batch.Config[[]float32]{MaxSize: largestBatch, Sizes: sizes, Workers: workers, Inline: true}
	s.Batcher, err = batch.New(cfg, func(ctx context.Context, b *batch.Batch[[]float32, []float32]) error {
		return team[b.Worker()].serve(ctx, b)
	})
	return s, err
}

// Close answers the requests under way, and then takes the model off the device.
func (s *service) Close() {
	s.Batcher.Close()
	for _, free := range s.frees {
		free()
	}
}

func (s *service) load(ctx context.Context) (err error) {
	if s.kernels, err = LoadKernels(ctx, s.dev, goForms); err != nil {
		return err
	}
	s.frees = append(s.frees, s.kernels.Module.Close)
	for _, l := range s.model {
		weight, errWeight := s.alloc(len(l.weight))
		bias, errBias := s.alloc(len(l.bias))
		if err := errors.Join(errWeight, errBias); err != nil {
			return err
		}
		if _, err := ops.Seq(weight.Upload(l.weight), bias.Upload(l.bias)).Run(ctx, s.dev); err != nil {
			return err
		}
		s.weights, s.biases = append(s.weights, weight), append(s.biases, bias)
	}
	return nil
}

func (s *service) alloc(n int) (*ops.Buffer[float32], error) {
	b, err := ops.Alloc[float32](s.dev, n)
	s.frees = append(s.frees, b.Free) // harmless if b is nil
	return b, err
}

// A worker has the memory for one batch at a time, with a row for each item.
type worker struct {
	*service
	in, out *ops.HostBuffer[float32]
	x       []*ops.Buffer[float32] // the input of each layer, and then the output of the last
	replays map[int]ops.Op[ops.Void]
}

func (s *service) newWorker() (*worker, error) {
	w := &worker{service: s, x: make([]*ops.Buffer[float32], len(s.model)+1), replays: map[int]ops.Op[ops.Void]{}}
	errs := make([]error, 3+len(s.model))
	w.in, errs[0] = ops.AllocHost[float32](s.dev, largestBatch*s.inputs())
	w.out, errs[1] = ops.AllocHost[float32](s.dev, largestBatch*s.outputs())
	s.frees = append(s.frees, w.in.Free, w.out.Free)
	w.x[0], errs[2] = s.alloc(largestBatch * s.inputs())
	for i, l := range s.model {
		w.x[i+1], errs[3+i] = s.alloc(largestBatch * l.outputs)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for _, rows := range sizes {
		g, err := w.capture(rows)
		if err != nil {
			return nil, err
		}
		w.replays[rows], s.frees = g.Replay(), append(s.frees, g.Close)
	}
	return w, nil
}

// capture records the whole of a batch, copies included, so that it takes one launch.
func (w *worker) capture(rows int) (*graph.Graph, error) {
	inputs, outputs := rows*w.inputs(), rows*w.outputs()
	steps := []ops.Step{ops.Copy(w.x[0].Range(0, inputs), w.in.Range(0, inputs))}
	for i, l := range w.model {
		n := rows * l.outputs
		steps = append(steps,
			blas.Gemm(blas.Shape{M: rows, N: l.outputs, K: l.inputs, TransB: true}, 1, w.x[i], w.weights[i], 0, w.x[i+1]),
			w.kernels.Activate(ops.Grid1D(n, 256), w.x[i+1], w.biases[i], l.floor(), int32(l.outputs), int32(n)))
	}
	steps = append(steps, ops.Copy(w.out.Range(0, outputs), w.x[len(w.model)].Range(0, outputs)))
	return graph.Capture(w.dev, ops.Seq(steps...))
}

// serve leaves old values in the rows that have no item, which no other row depends on.
func (w *worker) serve(ctx context.Context, b *batch.Batch[[]float32, []float32]) error {
	if err := w.in.Access(ctx, func(rows []float32) error {
		b.Read(func(i int, input []float32) error {
			if len(input) != w.inputs() {
				return fmt.Errorf("the input has %d values, and the model takes %d", len(input), w.inputs())
			}
			copy(rows[i*w.inputs():], input)
			return nil
		})
		return nil
	}); err != nil {
		return err
	}
	if _, err := w.replays[b.Size()].Run(ctx, w.dev); err != nil {
		return err
	}
	return w.out.Access(ctx, func(rows []float32) error {
		b.Answer(func(i int, _ []float32) ([]float32, error) {
			return slices.Clone(rows[i*w.outputs():][:w.outputs()]), nil
		})
		return nil
	})
}
