package shader

import (
	"errors"
	"fmt"
	"testing"

	"github.com/gpuasync/gpuasync/webgpu/internal/shader/simplify"
)

func TestNoNestingOfJumpsLeadsToADeadEnd(t *testing.T) {
	shapes := []string{
		"switch x[0] { case 1 { %s } default { %s } }",
		"loop { if x[0] == 1 { %s } else { %s } }",
		"loop { switch x[0] { case 1 { %s } default { %s } } }",
		"for (var i = 0u; i < x[0]; i++) { if i == 1 { %s } %s }",
	}
	bodies := []string{"x[1] = 1;", "break;", "return;", "if x[2] == 1 { break; } else { return; }"}
	for _, shape := range shapes {
		bodies = append(bodies, fmt.Sprintf(shape, "break;", "return;"), fmt.Sprintf(shape, "return;", "return;"))
	}
	for _, shape := range shapes {
		for _, first := range bodies {
			for _, second := range bodies {
				body := fmt.Sprintf(shape, first, second)
				_, err := Compile(`@group(0) @binding(0) var<storage, read_write> x: array<u32>;
					fn last() { ` + body + ` }
					@compute @workgroup_size(1) fn k() { last(); ` + body + ` }`)
				if err != nil {
					t.Fatalf("%s: %v", body, err)
				}
			}
		}
	}
}

func TestADeadEndIsRefused(t *testing.T) {
	_, err := compileKernel(simplify.Kernel{WGSL: `@compute @workgroup_size(1) fn main() {
		var x = 1u; switch x { case 1u: { break; } default: { return; } } x = 2u; }`}, false)
	if !errors.Is(err, errDeadEnd) {
		t.Errorf("got %v", err)
	}
}
