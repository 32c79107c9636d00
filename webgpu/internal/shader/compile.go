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
)

// EntryPoint is the name of the one entry point in every Kernel's SPIR-V.
const EntryPoint = "main"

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
}

// Compile returns the kernels of text, sorted by name.
func Compile(text string) (kernels []*Kernel, err error) {
	defer func() {
		if r := recover(); r != nil {
			kernels, err = nil, fmt.Errorf("%w: the WGSL compiler failed: %v", driver.ErrCompile, r)
		}
	}()
	if kernels, err = compileAll(text); err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrCompile, err)
	}
	return kernels, nil
}

func compileAll(text string) ([]*Kernel, error) {
	whole, err := lower(text)
	if err != nil {
		return nil, err
	}
	if text, err = spellOutWorkgroupSizes(text); err != nil {
		return nil, err
	}
	var kernels []*Kernel
	for i, entry := range whole.EntryPoints {
		if entry.Stage != ir.StageCompute {
			continue
		}
		if slices.ContainsFunc(kernels, func(k *Kernel) bool { return k.Name == entry.Name }) {
			return nil, fmt.Errorf("kernel %s is defined twice", entry.Name)
		}
		k, err := compileEntry(text, i)
		if err != nil {
			return nil, fmt.Errorf("kernel %s: %w", entry.Name, err)
		}
		kernels = append(kernels, k)
	}
	if len(kernels) == 0 {
		return nil, errors.New("the WGSL has no @compute entry point")
	}
	slices.SortFunc(kernels, func(a, b *Kernel) int { return cmp.Compare(a.Name, b.Name) })
	return kernels, nil
}

func lower(text string) (*ir.Module, error) {
	ast, err := naga.Parse(text)
	if err != nil {
		return nil, err
	}
	return naga.LowerWithSource(ast, text)
}

// compileEntry cuts the module down to one entry point, so that kernels may
// reuse binding numbers. Cutting works in place, hence a fresh module each time.
func compileEntry(text string, index int) (*Kernel, error) {
	m, err := lower(text)
	if err != nil {
		return nil, err
	}
	m.EntryPoints = m.EntryPoints[index : index+1]
	ir.CompactUnused(m)
	if err := ir.ProcessOverrides(m, nil); err != nil {
		return nil, err
	}
	problems, err := ir.ValidateWithCapabilities(m, 0)
	if err != nil {
		return nil, err
	}
	if len(problems) > 0 {
		return nil, &problems[0]
	}
	k, err := describe(m)
	if err != nil {
		return nil, err
	}
	m.EntryPoints[0].Name = EntryPoint
	code, err := naga.GenerateSPIRV(m, spirv.Options{Version: spirv.Version1_3})
	if err != nil {
		return nil, err
	}
	for word := range slices.Chunk(code, 4) {
		k.SPIRV = append(k.SPIRV, binary.LittleEndian.Uint32(word))
	}
	return k, checkTypes(k.SPIRV)
}
