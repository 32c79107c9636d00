package shader

// Mesa's software Vulkan gives each group of threads 65,535 turns for all of its loops together.
// After that it leaves every loop at the end of the first turn, and reports nothing. So a guarded
// kernel ends with one more loop, whose length the driver cannot foresee, and raises a flag if that
// loop was left early.

import (
	"fmt"
	"slices"
	"strings"
)

// A LoopGuard is the memory that a guarded kernel binds.
type LoopGuard struct {
	// Turns is the length of the last loop. It must be GuardTurns.
	Turns uint32
	// Cut is set by a kernel whose loops were cut short.
	Cut uint32
}

// GuardTurns is the shortest loop that can be seen to have been cut.
const GuardTurns = 2

// guardedStart sends away the idle lanes that pad a workgroup, for which an atomic gives 0. They
// would use up the group's turns in any loop that waits for an atomic to succeed.
const guardedStart = "if atomicOr(&loop_guard.turns, 0u) == 0u { return; }\n"

const guardedEnd = `var guard_length: u32; guard_length = atomicLoad(&loop_guard.turns);
var guard_turns: u32; guard_turns = 0u;
loop { if guard_turns >= guard_length { break; } guard_turns = guard_turns + 1u; }
if guard_turns != guard_length { atomicStore(&loop_guard.cut, 1u); }
}
`

const guardDeclaration = `struct LoopGuard { turns: atomic<u32>, cut: atomic<u32> }
@group(0) @binding(%d) var<storage, read_write> loop_guard: LoopGuard;
`

// hasLoops and addLoopGuard take the output of simplify, which spells every loop one way and ends
// with the entry point.
func hasLoops(wgsl string) bool { return strings.Contains(wgsl, "loop {") }

func addLoopGuard(wgsl string, binding uint32) string {
	entry := strings.LastIndex(wgsl, "@compute")
	body := entry + strings.IndexByte(wgsl[entry:], '\n') + 1
	return fmt.Sprintf(guardDeclaration, binding) + wgsl[:body] + guardedStart + strings.TrimSuffix(wgsl[body:], "}\n") + guardedEnd
}

// unusedBinding is the least binding that none of the kernel's parameters has.
func (k *Kernel) unusedBinding() uint32 {
	for binding := uint32(0); ; binding++ {
		isStorage := slices.ContainsFunc(k.Storage, func(s Storage) bool { return s.Binding == binding })
		if !isStorage && (k.Uniform == nil || k.Uniform.Binding != binding) {
			return binding
		}
	}
}
