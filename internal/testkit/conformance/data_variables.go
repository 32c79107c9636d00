package conformance

import (
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/graph"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

const variablesPTX = `.version 7.8
.target sm_75
.address_size 64
.global .u32 shared_word, other_word;
.visible .entry put(.param .u32 value) { .reg .u32 %v; ld.param.u32 %v, [value]; st.global.u32 [shared_word], %v; ret; }
.visible .entry put_other() { st.global.u32 [other_word], 1; ret; }
.visible .entry idle() { ret; }
.visible .entry get(.param .u64 out) {
	.reg .u32 %v; .reg .u64 %out;
	ld.param.u64 %out, [out]; ld.global.u32 %v, [shared_word]; st.u32 [%out], %v; ret;
}`

// variablesModule loads variablesPTX, and returns a maker of its launches.
func (e *env) variablesModule() (*ops.Module, func(kernel string, args ...any) ops.Op[ops.Void]) {
	e.Helper()
	m := testdev.Must(ops.Load(e.Context(), e.dev, ops.Source{PTX: variablesPTX}))(e)
	e.Cleanup(m.Close)
	return m, func(kernel string, args ...any) ops.Op[ops.Void] {
		return testdev.Must(m.Kernel(kernel))(e).Launch(ops.Grid1D(1, 1), args...)
	}
}

func launchesAreOrderedByVariables(e *env) {
	ctx, tools := e.Context(), e.toolbox()
	_, launch := e.variablesModule()
	first, second, third := e.newStream(), e.newStream(), e.newStream()
	for i, inGraph := range []bool{false, true} {
		value, out := uint32(7+i), zeros[uint32](e, 1)
		put := launch("put", value)
		if inGraph {
			g := testdev.Must(graph.Capture(e.dev, put))(e)
			e.Cleanup(g.Close)
			put = g.Replay()
		}
		// Each op would overtake the one before it, if nothing held it back.
		ops.Seq(tools.lag(10*time.Millisecond), put).Submit(ctx, first)
		ops.Seq(tools.lag(3*time.Millisecond), launch("get", out)).Submit(ctx, second)
		last := launch("put", uint32(1)).Submit(ctx, third)
		e.succeeds(e.endOf(last))
		wantContents(e, out, []uint32{value})
		e.perform(launch("get", out))
		wantContents(e, out, []uint32{1})
	}
}

func launchesThatShareNoWriteOverlap(e *env) {
	ctx := e.Context()
	_, launch := e.variablesModule()
	held, free := e.newStream(), e.newStream()
	x, y := zeros[uint32](e, 1), zeros[uint32](e, 1)
	e.perform(launch("get", x), launch("get", y))
	for _, pair := range [][2]ops.Op[ops.Void]{
		{launch("get", x), launch("get", y)},
		{launch("put", uint32(1)), launch("idle")},
		{launch("put", uint32(1)), launch("put_other")},
	} {
		p := e.newPlug(e.dev)
		waiting := ops.Seq(p, pair[0]).Submit(ctx, held)
		e.succeeds(e.endOf(pair[1].Submit(ctx, free)))
		p.pull()
		e.succeeds(e.endOf(waiting))
	}
}

func sessionsDeclareVariables(e *env) {
	ctx, tools := e.Context(), e.toolbox()
	m, launch := e.variablesModule()
	enqueue := func(op ops.Op[ops.Void]) func(*ops.Session) error {
		return func(s *ops.Session) error { return s.Enqueue(op) }
	}
	e.perform(sessionOp(enqueue(launch("idle"))))
	put := enqueue(launch("put", uint32(7)))
	e.fails(e.attempt(sessionOp(put)), devctx.ErrInvalid, "shared_word", "ops.Global")

	word, out := testdev.Must(ops.Global[uint32](m, "shared_word"))(e), zeros[uint32](e, 1)
	defer word.Free()
	ops.Seq(tools.lag(5*time.Millisecond), sessionOp(put, word)).Submit(ctx, e.newStream())
	launch("get", out).Submit(ctx, e.newStream())
	wantContents(e, out, []uint32{7})
}
