package flow_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/ops"
)

// Two device steps, with a tensor between them that never visits the host.
func Example() {
	type vector = *flow.Tensor[float32]
	ctx := context.Background()
	dev, err := devctx.Open("cpu")
	check(err)
	defer dev.Close()
	mod, err := ops.Load(ctx, dev, ops.Source{Go: map[string]any{
		"square": func(_ ops.Grid, x, y []float32) {
			for i := range x {
				y[i] = x[i] * x[i]
			}
		},
	}})
	check(err)
	kernel, err := mod.Kernel("square")
	check(err)

	var b flow.Builder
	square := func(id string, from flow.Source[vector]) flow.Output[vector] {
		s := b.Step(id)
		in, out := flow.In[vector](s, "x"), flow.Out[vector](s, "y")
		flow.Wire(from, in)
		s.Do(func(_ context.Context, c *flow.Call) error {
			x := in.Get(c)
			y, err := flow.Alloc[float32](c, x.Shape()...)
			if err != nil {
				return err
			}
			if err := c.Submit(kernel.Launch(ops.Grid1D(x.Len(), 256), ops.In(x.Buffer()), y.Buffer())); err != nil {
				return err
			}
			return out.Set(c, y)
		})
		return out
	}
	feed := flow.NewFeed[vector](&b, "x")
	fourth := square("second", square("first", feed))
	g, err := b.Build()
	check(err)

	buffer, err := ops.Alloc[float32](dev, 3)
	check(err)
	defer buffer.Free()
	_, err = buffer.Upload([]float32{1, 2, 3}).Run(ctx, dev)
	check(err)
	x, err := flow.NewTensor(buffer, 3)
	check(err)

	outputs, err := g.Run(ctx, flow.OnDevice(dev), feed.Is(x))
	check(err)
	defer outputs.Free()
	y, err := fourth.From(outputs)
	check(err)
	fmt.Println(y.Buffer().Download().Run(ctx, dev))
	// Output: [1 16 81] <nil>
}

// Ports carry any Go value, and steps that need no device run without one.
func ExampleOnHost() {
	var b flow.Builder
	text := flow.NewFeed[string](&b, "text")
	split := b.Step("split")
	in, out := flow.In[string](split, "text"), flow.Out[[]string](split, "words")
	split.Do(func(_ context.Context, c *flow.Call) error { return out.Set(c, strings.Fields(in.Get(c))) })
	flow.Wire(text, in)
	g, err := b.Build()
	check(err)

	ctx := context.Background()
	fmt.Println(g.Run(ctx, flow.OnHost(), text.Is("no  device needed")))
	// Output: map[split.words:[no device needed]] <nil>
}

// Wires made by name are checked by Build, where Wire's are by the compiler.
func ExampleBuilder_Connect() {
	var b flow.Builder
	flow.NewFeed[int](&b, "count")
	show := b.Step("show")
	text := flow.In[string](show, "text")
	show.Do(func(_ context.Context, c *flow.Call) error {
		fmt.Println(text.Get(c))
		return nil
	})
	b.Connect("count", "show.text")

	_, err := b.Build()
	fmt.Println(err)
	// Output: build flow: invalid argument: count gives int, but show.text takes string
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
