package plan_test

import (
	"errors"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/plan"
	"github.com/gpuasync/gpuasync/internal/resource"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

const variablesPTX = `.version 7.8
.target sm_75
.global .u32 counter, other, table;
.entry put() { st.global.u32 [counter], 1; }
.entry put_other() { st.global.u32 [other], 1; }
.entry get() { ld.global.u32 v, [counter]; }
.entry look_up() { ld.global.u32 v, [table]; }
.entry idle() { ret; }`

func loadVariables(t *testing.T) (*devctx.Device, *ops.Module, func(name string) *ops.Kernel) {
	standin.Install(t)
	dev := testdev.Open(t, "cuda")
	m := testdev.Must(ops.Load(t.Context(), dev, ops.Source{PTX: variablesPTX}))(t)
	t.Cleanup(m.Close)
	return dev, m, func(name string) *ops.Kernel { return testdev.Must(m.Kernel(name))(t) }
}

func TestLaunchesConflictOnlyOverAWrittenVariable(t *testing.T) {
	_, _, kernel := loadVariables(t)
	uses := func(k *ops.Kernel) []resource.Use {
		var p plan.Plan
		op := plan.Op[plan.Void](k.Launch(ops.Grid1D(1, 1)))
		if err := p.Lay(op.Node(), (*resource.Kernel)(k).Use().Res.Store()); err != nil {
			t.Fatal(err)
		}
		return p.Uses
	}
	for pair, want := range map[[2]string]bool{
		{"put", "put"}: true, {"put", "get"}: true,
		{"get", "get"}: false, {"put", "put_other"}: false, {"put", "look_up"}: false, {"put", "idle"}: false,
	} {
		conflict := false
		for _, a := range uses(kernel(pair[0]).Short()) {
			for _, b := range uses(kernel(pair[1])) {
				conflict = conflict || a.Res == b.Res && (a.Write || b.Write)
			}
		}
		if conflict != want {
			t.Errorf("%v conflict: %t, want %t", pair, conflict, want)
		}
	}
}

func TestASessionDeclaresVariablesThatMayChange(t *testing.T) {
	dev, m, kernel := loadVariables(t)
	enqueue := func(name string, declared ...ops.Memory) error {
		_, err := ops.Raw("session", func(s *ops.Session) (ops.Void, error) {
			return ops.Void{}, s.Enqueue(kernel(name).Launch(ops.Grid1D(1, 1)))
		}, declared...).Run(t.Context(), dev)
		return err
	}
	if err := enqueue("look_up"); err != nil {
		t.Error(err)
	}
	standin.WantError(t, enqueue("get"), devctx.ErrInvalid, `"counter"`, "ops.Global")

	counter := testdev.Must(ops.Global[uint32](m, "counter"))(t)
	defer counter.Free()
	standin.WantError(t, enqueue("look_up"), devctx.ErrInvalid, `"table"`)
	if err := errors.Join(enqueue("put", counter), enqueue("look_up", ops.In(counter)), enqueue("idle")); err != nil {
		t.Error(err)
	}
}
