package main

import (
	"context"
	"image"

	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/ops"
)

type (
	pinned  = *ops.HostBuffer[pixel]
	picture = *flow.Tensor[pixel]
	plane   = *flow.Tensor[uint8]
)

// A pipeline takes a frame from one pinned buffer and leaves the result in another.
type pipeline struct {
	graph       *flow.Graph
	input, into flow.Feed[pinned]
}

func newPipeline(mod *ops.Module, size image.Point) (p pipeline, err error) {
	b := &builder{mod: mod, size: size}
	p.input, p.into = flow.NewFeed[pinned](&b.Builder, "input"), flow.NewFeed[pinned](&b.Builder, "into")

	frame := b.upload(p.input)
	soft := filter[pixel, pixel](b, "blur", frame)
	outline := filter[uint8, uint8](b, "edges", filter[pixel, uint8](b, "gray", frame))
	b.download(b.ink(soft, outline), p.into)

	p.graph, err = b.Build()
	return p, err
}

type builder struct {
	flow.Builder
	mod  *ops.Module
	size image.Point
}

// wired declares an input and wires it.
func wired[T any](s *flow.Step, name string, from flow.Source[T]) flow.Input[T] {
	in := flow.In[T](s, name)
	flow.Wire(from, in)
	return in
}

func (b *builder) upload(from flow.Source[pinned]) flow.Output[picture] {
	s := b.Step("upload")
	src, out := wired(s, "src", from), flow.Out[picture](s, "dst")
	s.Do(func(_ context.Context, c *flow.Call) error {
		dst, err := flow.AllocUnzeroed[pixel](c, b.size.Y, b.size.X)
		if err != nil {
			return err
		}
		if err := c.Submit(ops.Copy(dst.Buffer(), src.Get(c))); err != nil {
			return err
		}
		return out.Set(c, dst)
	})
	return out
}

// filter adds a step that runs the kernel of the same name on one image.
func filter[S, D any](b *builder, name string, from flow.Source[*flow.Tensor[S]]) flow.Output[*flow.Tensor[D]] {
	s := b.Step(name)
	src, out := wired(s, "src", from), flow.Out[*flow.Tensor[D]](s, "dst")
	s.Do(func(_ context.Context, c *flow.Call) error {
		return launch(b, c, name, out, ops.In(src.Get(c).Buffer()))
	})
	return out
}

func (b *builder) ink(colours flow.Source[picture], outline flow.Source[plane]) flow.Output[picture] {
	s := b.Step("ink")
	src, edge, out := wired(s, "src", colours), wired(s, "edge", outline), flow.Out[picture](s, "dst")
	s.Do(func(_ context.Context, c *flow.Call) error {
		return launch(b, c, "ink", out, ops.In(src.Get(c).Buffer()), ops.In(edge.Get(c).Buffer()))
	})
	return out
}

// launch enqueues a kernel that writes a new image, and gives that to out at once.
func launch[D any](b *builder, c *flow.Call, name string, out flow.Output[*flow.Tensor[D]], inputs ...any) error {
	kernel, err := b.mod.Kernel(name)
	if err != nil {
		return err
	}
	w, h := b.size.X, b.size.Y
	dst, err := flow.AllocUnzeroed[D](c, h, w)
	if err != nil {
		return err
	}
	grid := ops.Grid2D([2]int{w, h}, [2]int{16, 16})
	if err := c.Submit(kernel.Launch(grid, append(inputs, dst.Buffer(), int32(w), int32(h))...)); err != nil {
		return err
	}
	return out.Set(c, dst)
}

func (b *builder) download(from flow.Source[picture], into flow.Source[pinned]) {
	s := b.Step("download")
	src, dst := wired(s, "src", from), wired(s, "dst", into)
	s.Do(func(_ context.Context, c *flow.Call) error {
		return c.Submit(ops.Copy(dst.Get(c), src.Get(c).Buffer()))
	})
}
