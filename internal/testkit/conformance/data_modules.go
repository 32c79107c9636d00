package conformance

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

func moduleChecks() []check {
	return []check{
		{name: "CubinsAndFatbinsLoad", run: cubinsAndFatbinsLoad, needs: devctx.NativeModules, once: true},
		{name: "CUDACompilesAtRunTime", run: cudaCompilesAtRunTime, needs: devctx.RuntimeCompilation, once: true},
		{name: "SourceEncodingsLoadAlike", run: sourceEncodingsLoadAlike, once: true},
		{name: "CompileErrorsNameTheCause", run: compileErrorsNameTheCause, once: true},
		{name: "TooNewPTXNamesBothVersions", run: tooNewPTXNamesBothVersions, needs: devctx.NativeModules, once: true},
		{name: "JunkImagesAreErrors", run: junkImagesAreErrors, needs: devctx.NativeModules, once: true},
		{name: "UnknownKernelListsTheOthers", run: unknownKernelListsTheOthers, once: true},
		{name: "KernelsAreFoundBySymbolAndCppName", run: kernelsAreFoundBySymbolAndCppName, needs: devctx.NativeModules, once: true},
		{name: "GlobalsAreOrderedBuffers", run: globalsAreOrderedBuffers, needs: devctx.NativeModules, once: true},
		{name: "LaunchesAreOrderedByVariables", run: launchesAreOrderedByVariables, needs: devctx.NativeModules, once: true},
		{name: "LaunchesThatShareNoWriteOverlap", run: launchesThatShareNoWriteOverlap, needs: devctx.NativeModules, once: true},
		{name: "SessionsDeclareVariables", run: sessionsDeclareVariables, needs: devctx.NativeModules, once: true},
		{name: "ClosedModuleFinishesItsWork", run: closedModuleFinishesItsWork, once: true},
	}
}

// These are the affine kernel for exactly one block, and quick to compile.
const (
	smallPTX = `.version 7.0
.target sm_75
.address_size 64
.visible .entry affine(.param .u64 x, .param .u32 factor, .param .u32 term, .param .u32 n)
{
	.reg .b32 %r<4>;
	.reg .b64 %rd<2>;
	ld.param.u64 %rd0, [x];
	ld.param.u32 %r0, [factor];
	ld.param.u32 %r1, [term];
	mov.u32 %r2, %tid.x;
	mad.wide.u32 %rd1, %r2, 4, %rd0;
	ld.u32 %r3, [%rd1];
	mad.lo.u32 %r3, %r3, %r0, %r1;
	st.u32 [%rd1], %r3;
	ret;
}
`
	smallCUDA = `extern "C" __global__ void affine(unsigned* x, unsigned factor, unsigned term, int n) {
	x[threadIdx.x] = x[threadIdx.x] * factor + term;
}
`
)

func (e *env) loadModule(src ops.Source) *ops.Module {
	e.Helper()
	return testdev.Must(ops.Load(e.Context(), e.dev, src))(e)
}

func (e *env) loadError(src ops.Source) error {
	return testdev.ErrOf(ops.Load(e.Context(), e.dev, src))
}

// affineOf is a toolbox with only m's affine kernel.
func (e *env) affineOf(m *ops.Module) toolbox {
	e.Helper()
	return toolbox{affineKernel: testdev.Must(m.Kernel("affine"))(e)}
}

func (e *env) wantWorkingAffine(src ops.Source) {
	e.Helper()
	m, x := e.loadModule(src), bufferWith(e, noise(blockWords, 1))
	defer m.Close()
	e.perform(e.affineOf(m).affine(x, 3, 1))
	wantContents(e, x, afterAffine(noise(blockWords, 1), 3, 1))
}

func (e *env) wantOnlySaxpy(src ops.Source) {
	e.Helper()
	m, x, y := e.loadModule(src), bufferWith(e, []float32{1, 2, 3}), bufferWith(e, []float32{10, 20, 30})
	defer m.Close()
	wantElements(e, "the list of kernels", m.Kernels(), []string{"saxpy"})
	saxpy := testdev.Must(m.Kernel("saxpy"))(e)
	e.fails(e.attempt(saxpy.Launch(over(y), 2.0, x, y, int32(3))), devctx.ErrInvalid, "argument 0")
	e.perform(saxpy.Launch(over(y), float32(2), x, y, int32(3)))
	wantContents(e, y, []float32{12, 24, 36})
}

func cubinsAndFatbinsLoad(e *env) {
	e.wantOnlySaxpy(ops.Source{Binary: kernels.Fatbin})
	info := e.dev.Info()
	if cubin := kernels.Cubin(info.ComputeMajor, info.ComputeMinor); cubin != nil {
		e.wantOnlySaxpy(ops.Source{Binary: cubin})
	}
	ofAnotherGPU := kernels.Cubin(8, 0)
	if info.ComputeMajor == 8 {
		ofAnotherGPU = kernels.Cubin(9, 0)
	}
	e.fails(e.loadError(ops.Source{Binary: ofAnotherGPU}), errors.ErrUnsupported, "build it for sm_")
	e.wantWorkingAffine(ops.Source{Binary: ofAnotherGPU, PTX: smallPTX})
}

func cudaCompilesAtRunTime(e *env) {
	e.wantOnlySaxpy(ops.Source{CUDA: kernels.CUDA, CUDAOptions: []string{"-DSAXPY_ONLY"}})
	e.fails(e.loadError(ops.Source{CUDA: smallCUDA, CUDAOptions: []string{"--no-such-option"}}), ops.ErrCompile, "no-such-option")
}

// textSources has affine in each form of text that the device takes, after edit.
func (e *env) textSources(edit func(string) string) (sources []ops.Source) {
	if e.dev.Supports(devctx.NativeModules) {
		sources = append(sources, ops.Source{PTX: edit(smallPTX)})
	}
	if e.dev.Supports(devctx.RuntimeCompilation) {
		sources = append(sources, ops.Source{CUDA: edit(smallCUDA)})
	}
	if e.dev.Supports(devctx.WGSL) {
		sources = append(sources, ops.Source{WGSL: edit(e.subject.Source.WGSL)})
	}
	return sources
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func sourceEncodingsLoadAlike(e *env) {
	const mark, comment = "\ufeff", "// Größe: 漢字 🙂\n"
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	if len(e.textSources(crlf)) == 0 {
		e.Skipf("%s loads no text", e.dev)
	}
	for name, encode := range map[string]func(string) string{
		"no NUL":    func(text string) string { return text },
		"NULs":      func(text string) string { return text + "\x00\x00\x00" },
		"CRLF":      crlf,
		"marked":    func(text string) string { return mark + text },
		"non-ASCII": func(text string) string { return comment + text + comment },
		"UTF-16LE":  func(text string) string { return inUTF16(mark+crlf(comment+text), binary.LittleEndian) },
		"UTF-16BE":  func(text string) string { return inUTF16(mark+text+"\x00", binary.BigEndian) },
	} {
		for _, src := range e.textSources(encode) {
			src.Name = name
			e.wantWorkingAffine(src)
		}
	}
}

func compileErrorsNameTheCause(e *env) {
	broken := e.textSources(strings.NewReplacer("ret;", "bogus;", "+ term", "+ bogus", "31u", "bogus").Replace)
	if e.dev.Supports(devctx.GoKernels) {
		broken = append(broken, ops.Source{Go: map[string]any{"bogus": func(int) {}}})
	}
	for _, src := range broken {
		src.Name = "filters"
		e.fails(e.loadError(src), ops.ErrCompile, "load filters", "bogus")
	}
	e.fails(e.loadError(ops.Source{}), errors.ErrUnsupported)
	if n := e.idleStats().Modules; n != 0 {
		e.Errorf("failed loads left %d modules", n)
	}
	e.wantWorkingAffine(e.subject.Source)
}

func tooNewPTXNamesBothVersions(e *env) {
	tooNew := strings.Replace(smallPTX, ".version 7.0", ".version 99.9", 1)
	e.fails(e.loadError(ops.Source{PTX: tooNew}), errors.ErrUnsupported, "99.9", e.dev.Info().Driver, "update the driver")
	e.wantWorkingAffine(ops.Source{PTX: smallPTX})
}

func junkImagesAreErrors(e *env) {
	junk := noiseBytes(4096, 1)
	bad := []ops.Source{{Binary: junk}, {PTX: string(junk)}, {PTX: smallPTX[:len(smallPTX)/2]}, {PTX: smallCUDA}}
	for _, image := range [][]byte{kernels.Fatbin, kernels.Cubin(9, 0)} {
		for _, n := range []int{3, 64, len(image) / 2, len(image) - 2} { // a cubin may lack its last byte
			bad = append(bad, ops.Source{Binary: image[:n]})
		}
		bad = append(bad, ops.Source{Binary: slices.Concat(image[:16], junk)}, ops.Source{PTX: string(image)})
	}
	for _, src := range bad {
		e.fails(e.loadError(src), ops.ErrCompile)
	}
	e.fails(e.loadError(ops.Source{PTX: strings.Repeat(" ", 256<<20+1)}), ops.ErrCompile, "256 MiB")
	e.wantWorkingAffine(ops.Source{PTX: smallPTX})
}

func unknownKernelListsTheOthers(e *env) {
	m := e.loadModule(e.subject.Source)
	if names := m.Kernels(); !slices.IsSorted(names) || !slices.Contains(names, "saxpy") {
		e.Errorf("the kernels are %q", names)
	}
	e.fails(testdev.ErrOf(m.Kernel("saxpi")), ops.ErrNotFound, append(m.Kernels(), `"saxpi"`)...)
	e.fails(testdev.ErrOf(m.Kernel("")), ops.ErrNotFound)
	e.fails(testdev.ErrOf(m.Kernel("saxpy\x00")), ops.ErrNotFound)
}

func kernelsAreFoundBySymbolAndCppName(e *env) {
	mangled, x := e.kernel(e.dev, "_Z7mangledPf"), zeros[float32](e, 1)
	for _, kernel := range []*ops.Kernel{mangled, testdev.Must(e.modules[e.dev].Kernel("mangled"))(e)} {
		e.perform(x.Fill(0), kernel.Launch(over(x), x))
		wantContents(e, x, []float32{1})
	}
}

func globalsAreOrderedBuffers(e *env) {
	ctx, tools, bump := e.Context(), e.toolbox(), e.kernel(e.dev, "bump")
	m := e.modules[e.dev]
	counter := testdev.Must(ops.Global[uint32](m, "counter"))(e)
	e.fails(testdev.ErrOf(ops.Global[uint32](m, "absent")), ops.ErrNotFound, "absent")
	e.fails(testdev.ErrOf(ops.Global[[3]uint32](m, "counter")), devctx.ErrInvalid, "16 bytes")

	ops.Seq(tools.lag(5*time.Millisecond), counter.Upload([]uint32{1, 2, 3, 4})).Submit(ctx, e.newStream())
	ops.Seq(tools.lag(time.Millisecond), bump.Launch(ops.Grid1D(1, 1), uint32(10))).Submit(ctx, e.newStream())
	wantContents(e, counter, []uint32{11, 12, 13, 14})

	m.Close()
	e.idleStats()
	wantContents(e, counter, []uint32{11, 12, 13, 14})
	counter.Free()
	if n := e.idleStats().Modules; n != 0 {
		e.Errorf("%d modules outlived their last variable", n)
	}
}

func closedModuleFinishesItsWork(e *env) {
	tools, x := e.toolbox(), zeros[uint32](e, blockWords)
	m, op := e.modules[e.dev], ops.Seq(tools.lag(5*time.Millisecond), tools.affine(x, 1, 7))
	op.Submit(e.Context(), e.dev)
	m.Close()
	m.Close()
	e.fails(e.attempt(op), ops.ErrFreed, "module")
	e.fails(testdev.ErrOf(m.Kernel("affine")), ops.ErrFreed)
	wantContents(e, x, repeated[uint32](7, blockWords))
	if n := e.idleStats().Modules; n != 0 {
		e.Errorf("%d modules are still loaded", n)
	}
}
