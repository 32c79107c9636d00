package stress

import (
	"context"
	"errors"
	"time"

	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/ops"
)

type tensor = *flow.Tensor[uint32]

// A diamond is a flow whose two branches read the feed, and whose last step joins them.
type diamond struct {
	graph *flow.Graph
	x     flow.Feed[tensor]
	salt  flow.Feed[uint32]
	out   flow.Output[tensor]
}

const diamondSteps = 3

func newDiamond(g *rig) (d diamond, err error) {
	var b flow.Builder
	d.x, d.salt = flow.NewFeed[tensor](&b, "x"), flow.NewFeed[uint32](&b, "salt")
	// Each step mixes its two sources into a new tensor.
	step := func(id string, pause time.Duration, first, second flow.Source[tensor]) flow.Output[tensor] {
		s := b.Step(id)
		p, q, salt := flow.In[tensor](s, "p"), flow.In[tensor](s, "q"), flow.In[uint32](s, "salt")
		out := flow.Out[tensor](s, "out")
		flow.Wire(first, p)
		flow.Wire(second, q)
		flow.Wire(d.salt, salt)
		s.Do(func(_ context.Context, c *flow.Call) error {
			n := p.Get(c).Len()
			sum, err := flow.Alloc[uint32](c, n)
			if err != nil {
				return err
			}
			mix := func(in flow.Input[tensor]) ops.Step {
				return g.mix.Launch(gridFor(n), sum.Buffer(), ops.In(in.Get(c).Buffer()), salt.Get(c), int32(n))
			}
			return errors.Join(c.Submit(mix(p), g.delay.Launch(oneThread, uint64(pause)), mix(q)), out.Set(c, sum))
		})
		return out
	}
	d.out = step("join", 0, step("quick", 0, d.x, d.x), step("slow", 30*time.Microsecond, d.x, d.x))
	d.graph, err = b.Build()
	return d, err
}

func diamondOf(x ramp, salt uint32) ramp {
	step := func(p, q ramp) ramp { return ramp{}.mix(p, salt).mix(q, salt) }
	return step(step(x, x), step(x, x))
}

func (w *worker) runFlow() error {
	v, salt, d := w.anyVector(), w.rng.Uint32(), w.diamond
	handle, err := w.bufs[v].Retain()
	if err != nil {
		return err
	}
	defer handle.Free()
	x, err := flow.NewTensor(handle, w.n)
	if err != nil {
		return err
	}
	allowed := w.worlds.of(v)
	for i := range allowed {
		allowed[i] = diamondOf(allowed[i], salt)
	}

	ctx, cancel := w.context(oneOf(w.rng, endless, endless, lasting, stillborn, timed, raced))
	if cancel != nil {
		defer cancel()
	}
	w.ledgerOf(w.rig).unseen += diamondSteps
	f := d.graph.Start(ctx, flow.OnDevice(w.dev), d.x.Is(x), d.salt.Is(salt))
	handle.Free()
	how := oneOf(w.rng, awaits, selects, awaitsImpatiently, awaitsInCompany, cancels, cancelsSoon)
	seen := watch(w, how, f)
	outputs, err := f.Result()
	defer outputs.Free()
	switch {
	case !errors.Is(seen, err):
		return violation("a run resolved more than one way: %q and %q", seen, err)
	case isCancellation(err) && (how >= cancels || ctx.Err() != nil):
		return nil
	case err != nil:
		return err
	}
	out, err := d.out.From(outputs)
	if err != nil {
		return err
	}
	return issue(w, w.anyStyle(), job[[]uint32]{op: out.Buffer().Download(), resolved: w.expecting(allowed)})
}
