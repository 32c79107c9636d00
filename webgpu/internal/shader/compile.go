// Package shader compiles WGSL and checks arguments against what it declares.
// It makes no device call.
package shader

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gogpu/naga"
	"github.com/gogpu/naga/ir"
	"github.com/gogpu/naga/spirv"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/webgpu/internal/shader/simplify"
)

// EntryPoint is the name of the one entry point in every Kernel's SPIR-V.
const EntryPoint = simplify.EntryPoint

// A Kernel is one @compute entry point and the variables it uses.
type Kernel struct {
	Name      string
	SPIRV     []uint32
	Workgroup [3]int
	// WorkgroupBytes is the total size of its var<workgroup> variables.
	WorkgroupBytes int
	// Storage is in binding order.
	Storage []Storage
	// Uniform is nil if the kernel takes no scalars.
	Uniform *Uniform
	// Guarded says that the kernel takes a LoopGuard, at GuardBinding.
	Guarded      bool
	GuardBinding uint32
}

// Compile returns the kernels of text, sorted by name.
func Compile(text string) ([]*Kernel, error) { return compile(text, false) }

// CompileGuarded is Compile for an adapter that may cut loops short. Kernels that have loops take a [LoopGuard].
func CompileGuarded(text string) ([]*Kernel, error) { return compile(text, true) }

func compile(text string, guarded bool) (kernels []*Kernel, err error) {
	defer func() {
		if r := recover(); r != nil {
			kernels, err = nil, fmt.Errorf("%w: the WGSL compiler failed: %v", driver.ErrCompile, r)
		}
	}()
	if kernels, err = compileAll(text, guarded); err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	return kernels, nil
}

func compileAll(text string, guarded bool) ([]*Kernel, error) {
	sources, err := simplify.Kernels(text)
	if err != nil {
		return nil, err
	}
	if len(sources) == 0 {
		return nil, errors.New("the WGSL has no @compute entry point")
	}
	kernels := make([]*Kernel, len(sources))
	for i, source := range sources {
		if kernels[i], err = compileKernel(source, guarded); err != nil {
			return nil, fmt.Errorf("kernel %s: %w", source.Name, err)
		}
	}
	slices.SortFunc(kernels, func(a, b *Kernel) int { return cmp.Compare(a.Name, b.Name) })
	return kernels, nil
}

// compileKernel compiles a module of one entry point, so kernels may reuse binding numbers.
// naga's validator is left out: the source is checked, and it refuses a break in a switch.
func compileKernel(source simplify.Kernel, guarded bool) (*Kernel, error) {
	m, err := lower(source.WGSL)
	if err != nil {
		return nil, err
	}
	restoreNames(m)
	k, err := describe(m, source)
	if err != nil {
		return nil, err
	}
	if guarded && hasLoops(source.WGSL) {
		k.Guarded, k.GuardBinding = true, k.unusedBinding()
		if m, err = lower(addLoopGuard(source.WGSL, k.GuardBinding)); err != nil {
			return nil, err
		}
	}
	code, err := naga.GenerateSPIRV(m, spirv.Options{Version: spirv.Version1_3})
	if err != nil {
		return nil, err
	}
	for word := range slices.Chunk(code, 4) {
		k.SPIRV = append(k.SPIRV, binary.LittleEndian.Uint32(word))
	}
	correctOpcodes(k.SPIRV)
	return k, checkDeadEnds(k.SPIRV)
}

func lower(wgsl string) (*ir.Module, error) {
	ast, err := naga.Parse(wgsl)
	if err != nil {
		return nil, err
	}
	return naga.Lower(ast)
}
