package gputest_test

import (
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/ops"
)

func TestAKernelThatWritesAnInputFailsTheTest(t *testing.T) {
	ctx := t.Context()
	type buffer = *ops.Buffer[int32]
	type launcher = func(read, written ops.Memory) ops.Step
	for name, tc := range map[string]struct {
		op    func(t testing.TB, launch launcher, x, y buffer) ops.Step
		fails bool
	}{
		"honest":   {func(_ testing.TB, launch launcher, x, y buffer) ops.Step { return launch(ops.In(x), y) }, false},
		"in place": {func(_ testing.TB, launch launcher, x, _ buffer) ops.Step { return launch(ops.In(x), x) }, false},
		"In":       {func(_ testing.TB, launch launcher, x, y buffer) ops.Step { return launch(x, ops.In(y)) }, true},
		"a View, in a graph": {func(t testing.TB, launch launcher, x, y buffer) ops.Step {
			view := must(y.ReadOnly())
			defer view.Free()
			g := must(graph.Capture(x.Device(), launch(x, view)))
			t.Cleanup(g.Close)
			return g.Replay()
		}, true},
		"In, in a session": {func(_ testing.TB, launch launcher, x, y buffer) ops.Step {
			return ops.Raw("launches", func(s *ops.Session) (ops.Void, error) { return ops.Void{}, s.Enqueue(launch(x, ops.In(y))) }, x, y)
		}, true},
	} {
		failures := failuresOf(func(t testing.TB) {
			dev, _ := gputest.Open(t)
			source := ops.Source{Go: map[string]any{"next": func(_ ops.Grid, from, to []int32) { to[3] = from[0] + 1 }}}
			next := must(must(ops.Load(ctx, dev, source)).Kernel("next"))
			launch := func(read, written ops.Memory) ops.Step { return next.Launch(ops.Grid1D(1, 1), read, written) }
			must(ops.Seq(tc.op(t, launch, fourZeros(t, dev), fourZeros(t, dev))).Run(ctx, dev))
		})
		if blamed := strings.Contains(strings.Join(failures, ""), `argument 1 of kernel "next"`); blamed != tc.fails || (len(failures) > 0) != tc.fails {
			t.Errorf("%s: got %q", name, failures)
		}
	}
}
