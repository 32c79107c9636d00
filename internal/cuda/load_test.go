package cuda

import (
	"embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/kernels"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

//go:embed testdata
var testdata embed.FS

func (r *rig) file(name string) []byte {
	r.Helper()
	b, err := testdata.ReadFile("testdata/" + name)
	r.ok(err)
	return b
}

// hopperRig is for binaries built for sm_90. The stand-in lists the same kernel in
// every module, so it plays a driver that cannot list them.
func hopperRig(t *testing.T) *rig {
	t.Helper()
	if !onGPU() {
		return fakeRig(t, standin.CUDA120, "-DVERSION=13000") // but new enough for any NVRTC
	}
	r := newRig(t)
	if r.dev.gpu.arch() != 90 || r.dev.api.Driver.Version() < 13000 {
		t.Skip("the binaries are for sm_90 and CUDA 13")
	}
	return r
}

// wantStoreOfDouble checks the store kernel of by_arch.cu, as sm_90 has it.
func wantStoreOfDouble(r *rig, m driver.Module) {
	r.Helper()
	r.module = m
	out := r.alloc(8)
	r.ok(r.stream.Launch(r.bind("store", scalar(2.5), buffer(out))))
	if r.fake == nil {
		wantValue(r, out, 2.5)
	}
	_, err := r.function("store").Bind(oneThread, []driver.Arg{scalar(float32(2.5)), buffer(out)})
	standin.WantError(r, err, driver.ErrInvalid, "argument 0")
}

func TestFatbinGivesThisGPUsKernels(t *testing.T) {
	for file, only := range map[string]string{
		"by_arch.fatbin": "only_900a", "by_arch_plain.fatbin": "only_900", "by_arch_ptx.fatbin": "only_900",
	} {
		t.Run(file, func(t *testing.T) {
			r := hopperRig(t)
			m := r.load(driver.Source{Binary: r.file(file)})
			wantNames(r, m, only, "store")
			wantStoreOfDouble(r, m)
		})
	}
}

func TestTheDriverIsBelievedAboutAFatbin(t *testing.T) {
	r := fakeRig(t)
	m := r.load(driver.Source{Binary: r.file("by_arch.fatbin")})
	wantNames(r, m, "saxpy")
	wantSaxpy(r, m)
}

func TestFatbinKeepsTheTypesOfItsPTX(t *testing.T) {
	r := newRig(t)
	r.module = r.load(driver.Source{Binary: kernels.Fatbin})
	x := buffer(r.alloc(4))
	_, err := r.function("saxpy").Bind(oneThread, []driver.Arg{scalar(int32(2)), x, x, scalar(int32(1))})
	standin.WantError(t, err, driver.ErrInvalid, "pass a float32")
}

func TestCubinFromCuPy(t *testing.T) {
	r := hopperRig(t)
	wantStoreOfDouble(r, r.load(driver.Source{Binary: r.file("cupy.cubin")}))
}

func TestAGoFormTellsACubinsFloatsFromIntegers(t *testing.T) {
	r := hopperRig(t)
	r.module = r.load(driver.Source{Binary: r.file("cupy.cubin"), Go: map[string]any{"store": func(driver.Grid, float64, []float64) {}}})
	wantStoreOfDouble(r, r.module)
	_, err := r.function("store").Bind(oneThread, []driver.Arg{scalar(int64(2)), buffer(r.alloc(8))})
	standin.WantError(t, err, driver.ErrInvalid, "argument 0", "float64 in the Go form")
}

func TestTextWithMoreAfterItsNUL(t *testing.T) {
	r := newRig(t)
	for _, tail := range []string{"\x00\n", "\x00\x00\r\n", "\x00\xcd\x01{"} {
		wantNames(r, r.load(driver.Source{PTX: onlyOther + tail}), "other")
	}
}

// driverRunsOther loads PTX with none of the library's checks, and readies its kernel named other.
func (r *rig) driverRunsOther(ptx string) error {
	api := r.dev.api
	m, err := api.LoadModule(append([]byte(ptx), 0))
	if err != nil {
		return err
	}
	defer func() { r.ok(api.UnloadModule(m)) }()
	f, err := api.ModuleFunction(m, "other")
	if err != nil {
		return err
	}
	return api.LoadFunction(f)
}

// ptxas assembles each of these for sm_90, but a driver may still refuse some.
func TestATextureReferenceSpoilsOnlyItsKernel(t *testing.T) {
	const (
		registers = "{ .reg .f32 %f<4>; .reg .b32 %i; .reg .b64 %out, %t; ld.param.u64 %out, [out]; mov.b32 %i, 0; "
		fetch     = "tex.1d.v4.f32.s32 {%f0, %f1, %f2, %f3}, "
		store     = "; st.f32 [%out], %f0; ret; }"
	)
	for name, c := range map[string]struct {
		mode, rest string
		launchable bool
	}{
		"unused":              {rest: ".param .texref t) { ret; }"},
		"used":                {rest: ".param .texref t) " + registers + fetch + "[t, {%i}]" + store},
		"independent, unused": {mode: ", texmode_independent", rest: ".param .texref t) { ret; }"},
		"independent, used": {
			mode: ", texmode_independent", rest: ".param .texref t, .param .samplerref s) " + registers + fetch + "[t, s, {%i}]" + store,
		},
		"surface":       {rest: ".param .surfref t) " + registers + "sust.b.1d.b32.trap [t, {%i}], {%i}; ret; }"},
		"unused handle": {rest: ".param .u64 .ptr .texref t) { ret; }", launchable: true},
		// This is how LLVM passes a texture object.
		"handle": {rest: ".param .u64 .ptr .texref t) " + registers + "ld.param.u64 %t, [t]; " + fetch + "[%t, {%i}]" + store, launchable: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			ptx := strings.Replace(onlyOther, "sm_75", "sm_75"+c.mode, 1) + ".visible .entry sample(.param .u64 out, " + c.rest
			wantAssembled(t, ptx)
			if refusal := r.driverRunsOther(ptx); refusal != nil {
				t.Logf("the driver refuses it: %v", refusal)
				code, _ := errors.AsType[cudaffi.Code](refusal)
				_, err := r.dev.Load(driver.Source{PTX: ptx})
				standin.WantError(t, err, code)
				return
			}
			r.module = r.load(driver.Source{PTX: ptx})
			wantNames(r, r.module, "other", "sample")
			r.ok(r.stream.Launch(r.bind("other")), r.stream.Sync())
			if c.launchable {
				r.bind("sample", buffer(r.alloc(4)), scalar(uint64(0)))
				return
			}
			_, err := r.module.Function("sample")
			standin.WantError(t, err, errors.ErrUnsupported, "parameter 1", "texture")
		})
	}
}

// wantAssembled has ptxas judge the PTX, if CUDA_HOME has one.
func wantAssembled(t *testing.T, ptx string) {
	t.Helper()
	ptxas, err := exec.LookPath(filepath.Join(os.Getenv("CUDA_HOME"), "bin", "ptxas"))
	if err != nil {
		return
	}
	out, err := exec.Command(ptxas, "-arch=sm_90", "-o", filepath.Join(t.TempDir(), "a.cubin"), "--input-as-string", ptx).CombinedOutput()
	if err != nil {
		t.Fatalf("ptxas: %v\n%s", err, out)
	}
}

func TestAGridOfClustersIsLeftToTheDriver(t *testing.T) {
	r := hopperRig(t)
	r.module = r.load(driver.Source{PTX: ".version 9.0\n.target sm_90\n.address_size 64\n" +
		".visible .entry k() .blocksareclusters .reqntid 64 .reqnctapercluster 2 { ret; }"})
	f := r.function("k").(*function)
	if l := f.Limits(); l.Cluster[0] != 0 || l.ExactThreads[0] != 0 || l.NeedsCluster || f.fusable() {
		t.Errorf("the limits are %+v, and fusable is %t", l, f.fusable())
	}
}
