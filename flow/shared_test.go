package flow_test

import (
	"context"
	"errors"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/flow"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// overwrite adds a step that fills its input with 9, and passes it on.
func (r *rig) overwrite(id string, from flow.Source[words]) flow.Output[words] {
	return r.step(id, from, func(_ context.Context, c *flow.Call, x words) (words, error) {
		return x, c.Submit(x.Buffer().Fill(9))
	})
}

// ranges adds a step that gives out two ranges of its input.
func (r *rig) ranges(firstEnd, secondStart int) (first, second flow.Output[words]) {
	s := r.Step("ranges")
	in := flow.In[words](s, "in")
	first, second = flow.Out[words](s, "first"), flow.Out[words](s, "second")
	flow.Wire(r.x, in)
	s.Do(func(_ context.Context, c *flow.Call) error {
		a, errA := flow.NewTensor(in.Get(c).Buffer().Range(0, firstEnd), firstEnd)
		b, errB := flow.NewTensor(in.Get(c).Buffer().Range(secondStart, length), length-secondStart)
		return errors.Join(errA, errB, first.Set(c, a), second.Set(c, b))
	})
	return first, second
}

func TestAStepCannotChangeItsSiblingsInput(t *testing.T) {
	for name, build := range map[string]func(*rig){
		"two wires":      func(r *rig) { r.overwrite("writer", r.x); r.add("sibling", r.x, 1) },
		"passed through": func(r *rig) { r.overwrite("writer", r.tap("tap", r.x, func() {})); r.add("sibling", r.x, 1) },
		"ports that overlap": func(r *rig) {
			_, second := r.ranges(10, 9)
			r.overwrite("writer", second)
		},
		"a launch on a part, outside Call.Submit": func(r *rig) {
			r.add("sibling", r.x, 1)
			r.step("writer", r.x, func(ctx context.Context, _ *flow.Call, x words) (words, error) {
				parts, err := x.Buffer().Split(length)
				if err != nil {
					return nil, err
				}
				defer parts[0].Free()
				return x, testdev.ErrOf(r.mix.Launch(ops.Grid1D(length, 32), parts[0], ops.In(x.Buffer()), uint32(1), int32(length)).Run(ctx, r.dev))
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			build(r)
			x := r.tensor(5)
			wantError(t, testdev.ErrOf(r.start(x).Await(r.ctx)), devctx.ErrInvalid, `step "writer"`, "several flow steps share")
			r.want(x, 5)
		})
	}
}

func TestAStepWorksInPlaceOnWhatIsItsAlone(t *testing.T) {
	r := newRig(t)
	first, second := r.ranges(10, 10)
	r.overwrite("left", first)
	r.overwrite("right", second)
	x := r.tensor(5)
	r.finish(r.start(x))
	r.want(x, 9)
}

func TestTheCallerMayWriteAnOutputThatStepsShared(t *testing.T) {
	r := newRig(t)
	made := r.add("add", r.x, 1)
	out := r.tap("tap", made, func() {})
	r.add("sibling", made, 1)
	y := testdev.Must(out.From(r.finish(r.start(r.tensor(5)))))(t)
	testdev.Must(y.Buffer().Fill(9).Run(r.ctx, r.dev))(t)
	r.want(y, 9)
}
