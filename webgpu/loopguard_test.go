package webgpu

import (
	"errors"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// Each body sums all of x into total[0].
var summingBodies = map[string]string{
	"one loop":         `for (var i = 0u; i < n; i++) { sum += x[i]; } total[0] = sum;`,
	"an early return":  `for (var i = 0u; i < n; i++) { sum += x[i]; } total[0] = sum; if sum > 0u { return; } total[0] = 7u;`,
	"nested loops":     `for (var i = 0u; i < n; i += 100u) { for (var j = i; j < min(n, i + 100u); j++) { sum += x[j]; } } total[0] = sum;`,
	"barriers in loop": `for (var i = 0u; i < n; i++) { sum += x[i]; workgroupBarrier(); } total[0] = sum;`,
	"a half each": `if id == 0u { for (var i = 0u; i < n / 2u; i++) { sum += x[i]; } halves[0] = sum; }
		workgroupBarrier();
		if id == 1u { for (var i = n / 2u; i < n; i++) { sum += x[i]; } total[0] = halves[0] + sum; }`,
}

func TestALongLoopIsRightOrAnError(t *testing.T) {
	firstAdapter(t)
	for name, body := range summingBodies {
		t.Run(name, func(t *testing.T) {
			dev := testdev.Open(t, providerName)
			module := testdev.Must(ops.Load(t.Context(), dev, ops.Source{WGSL: `
				@group(0) @binding(0) var<storage, read> x: array<u32>;
				@group(0) @binding(2) var<storage, read_write> total: array<u32>;
				var<workgroup> halves: array<u32, 1>;
				@compute @workgroup_size(2) fn add(@builtin(local_invocation_index) id: u32) {
					let n = arrayLength(&x);
					var sum = 0u;` + body + `}`}))(t)
			add := testdev.Must(module.Kernel("add"))(t)
			for _, n := range []int{60_000, 100_000} {
				x, total := testdev.Must(ops.Alloc[uint32](dev, n))(t), testdev.Must(ops.Alloc[uint32](dev, 1))(t)
				sum := ops.Seq(x.Fill(1), add.Launch(ops.Grid1D(2, 2), ops.In(x), total))
				got, err := ops.Then(sum, total.Download()).Run(t.Context(), dev)
				x.Free()
				total.Free()
				if n > 65_535 && errors.Is(err, errLoopsCut) {
					wantError(t, err, devctx.ErrDeviceLost)
				} else if err != nil || got[0] != uint32(n) {
					t.Errorf("%d ones sum to %v, %v", n, got, err)
				}
			}
		})
	}
}
