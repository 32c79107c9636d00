package kernels

import (
	"reflect"
	"regexp"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/internal/image"
	"github.com/gpuasync/gpuasync/internal/image/cxxname"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func parsedPTX(t *testing.T) *image.Module {
	t.Helper()
	m, err := image.ParsePTX(PTX)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// paramsOf is the parameter list of the CUDA kernel that matches a Go one.
func paramsOf(kernel any) []image.Param {
	var params []image.Param
	for _, in := range slices.Collect(reflect.TypeOf(kernel).Ins())[1:] {
		param := image.Param{Size: int(in.Size()), Align: in.Align(), Kind: image.Integer}
		switch in.Kind() {
		case reflect.Slice:
			param.Size = 8
		case reflect.Float32, reflect.Float64:
			param.Kind = image.Float
		case reflect.Struct:
			param.Kind = image.Opaque
		}
		params = append(params, param)
	}
	return params
}

func TestPTXAgreesWithGo(t *testing.T) {
	inPTX := map[string][]image.Param{}
	for _, k := range parsedPTX(t).Kernels {
		inPTX[k.Name] = k.Params
	}
	want := map[string][]image.Param{
		"bump":         paramsOf(func(Grid, uint32) {}),
		"_Z7mangledPf": paramsOf(func(Grid, []float32) {}),
	}
	for name, kernel := range Go {
		want[name] = paramsOf(kernel)
	}
	if !reflect.DeepEqual(inPTX, want) {
		t.Errorf("parameters:\nPTX %v\n Go %v", inPTX, want)
	}
}

func TestFamilyPTXAgreesWithGo(t *testing.T) {
	m, err := image.ParsePTX(FamilyPTX)
	if err != nil {
		t.Fatal(err)
	}
	inPTX, want := map[string][]image.Param{}, map[string][]image.Param{}
	for _, k := range m.Kernels {
		inPTX[k.Name] = k.Params
	}
	for name, kernel := range FamilyGo() {
		want[name] = paramsOf(kernel)
	}
	if !reflect.DeepEqual(inPTX, want) {
		t.Errorf("parameters:\nPTX %v\n Go %v", inPTX, want)
	}
}

func TestPTXHasEveryKernelOfTheSource(t *testing.T) {
	compiled := parsedPTX(t).Kernels
	declared := regexp.MustCompile(`__global__ void (\w+)`).FindAllStringSubmatch(CUDA, -1)
	if len(declared) != len(compiled) {
		t.Errorf("%d kernels in the source and %d in the PTX: run scripts/build-kernels", len(declared), len(compiled))
	}
	for _, match := range declared {
		name := match[1]
		if !slices.ContainsFunc(compiled, func(k image.Kernel) bool { return k.Name == name || cxxname.Demangle(k.Name).Base == name }) {
			t.Errorf("the PTX lacks %s: run scripts/build-kernels", name)
		}
	}
}

func TestPTXSuitsCUDA12Drivers(t *testing.T) {
	if v := parsedPTX(t).PTXVersion; slices.Compare(v[:], []int{8, 0}) > 0 {
		t.Errorf("PTX version %v is above 8.0", v)
	}
}

func TestBinariesHoldOnlySaxpy(t *testing.T) {
	sameSize := func(a, b image.Param) bool { return a.Size == b.Size }
	for name, b := range map[string][]byte{"8.0": Cubin(8, 0), "8.9": Cubin(8, 9), "9.0": Cubin(9, 0), "fatbin": Fatbin} {
		m, err := image.ParseBinary(b, 90)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if k := m.Kernels; len(k) != 1 || k[0].Name != "saxpy" || !slices.EqualFunc(k[0].Params, paramsOf(saxpy), sameSize) {
			t.Errorf("%s holds %v", name, k)
		}
	}
	if Cubin(7, 5) != nil || Cubin(10, 0) != nil {
		t.Error("got a cubin for an architecture that has none")
	}
}
