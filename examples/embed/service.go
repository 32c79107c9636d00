package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuasync/gpuasync/batch"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
	"github.com/gpuasync/gpuasync/torch"
)

// A batch is padded to one of few shapes, so that each recurs and is replayed.
var (
	rowCounts = []int{1, 2, 4, 8, 16, 32, 48, 64, 96, 128}
	lengths   = []int{32, 64, 128}
)

// An encoder turns texts, as token ids below vocabulary, into vectors of the given width.
type encoder struct {
	dev               *devctx.Device
	model             *torch.Model
	vocabulary, width int
}

// service gathers texts of like length into batches.
func (e encoder) service() (*batch.Batcher[[]int64, []float32], error) {
	bucket := func(text []int64) any {
		i, _ := slices.BinarySearch(lengths, len(text))
		return lengths[min(i, len(lengths)-1)]
	}
	return batch.New(batch.Config[[]int64]{MaxSize: slices.Max(rowCounts), Sizes: rowCounts, Key: bucket, Workers: 3, Inline: true}, e.serve)
}

func (e encoder) serve(ctx context.Context, b *batch.Batch[[]int64, []float32]) error {
	rows, length := b.Size(), b.Key().(int)
	ids, mask := make([]int64, rows*length), make([]int64, rows*length)
	b.Read(func(i int, text []int64) error {
		// An id that is out of range would fault the GPU, for every caller.
		if len(text) == 0 || len(text) > length || slices.Min(text) < 0 || slices.Max(text) >= int64(e.vocabulary) {
			return fmt.Errorf("a text is 1 to %d ids, each from 0 to %d", slices.Max(lengths), e.vocabulary-1)
		}
		for j, id := range text {
			ids[i*length+j], mask[i*length+j] = id, 1
		}
		return nil
	})
	vectors, err := e.encode(ctx, ids, mask, rows, length)
	if err != nil {
		return err
	}
	b.Answer(func(i int, _ []int64) ([]float32, error) { return vectors[i*e.width:][:e.width], nil })
	return nil
}

func (e encoder) encode(ctx context.Context, hostIDs, hostMask []int64, rows, length int) ([]float32, error) {
	ids, errIDs := ops.Alloc[int64](e.dev, rows*length)
	defer ids.Free()
	mask, errMask := ops.Alloc[int64](e.dev, rows*length)
	defer mask.Free()
	vectors, errVectors := ops.Alloc[float32](e.dev, rows*e.width)
	defer vectors.Free()
	if err := errors.Join(errIDs, errMask, errVectors); err != nil {
		return nil, err
	}
	forward := e.model.Forward(torch.In(ids, rows, length), torch.In(mask, rows, length), torch.Out(vectors, rows, e.width))
	return ops.Then(ops.Seq(ids.Upload(hostIDs), mask.Upload(hostMask), forward), vectors.Download()).Run(ctx, e.dev)
}

// warmUp runs each shape once, since a first run loads kernels and would miss a deadline.
func (e encoder) warmUp(ctx context.Context) error {
	for _, rows := range slices.Backward(rowCounts) {
		for _, length := range slices.Backward(lengths) {
			zeros := make([]int64, rows*length)
			if _, err := e.encode(ctx, zeros, zeros, rows, length); err != nil {
				return err
			}
		}
	}
	return nil
}
