package torch

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

// sourceOf gives the lines that a package's source has for float32 inputs named a and b.
func sourceOf(lines ...string) []byte {
	text := "AOTInductorModelBase(2,\n 0,\n"
	for i, name := range []string{"a", "b"} {
		text += fmt.Sprintf("ConstantHandle %s = ConstantHandle(input_handles[%d]);\nint32_t %[1]s_expected_dtype = aoti_torch_dtype_float32();\n", name, i)
	}
	return []byte(text + strings.Join(lines, "\n"))
}

// The exported models cover only the forms of one PyTorch and one device.
func TestSizesAreCheckedInEachFormOfSource(t *testing.T) {
	const (
		a      = "if (a_size[0] < 2) if (a_size[0] > 10) int64_t s1 = a_size[0];"
		same   = "if (b_size[0] < 2) if (b_size[0] > 10)"
		odd    = "if (b_size[0] < 5) if (b_size[0] > 21)" // 2×a + 1
		square = "if (a_size[0] < 2) if (a_size[1] < 2) int64_t s1 = a_size[0]; int64_t s2 = a_size[1]; if (b_size[0] < 2)"
	)
	for name, c := range map[string]struct {
		source []byte
		a      []int
		good   []int // sizes of b
		bad    []int
	}{
		"equal bounds":    {sourceOf(a, same), []int{3}, []int{3}, []int{2, 4}},
		"derived bounds":  {sourceOf(a, odd), []int{3}, []int{7}, []int{3, 6, 9}},
		"derived from 1":  {sourceOf(a, odd), []int{1}, []int{3}, []int{1, 5}},
		"own symbol":      {sourceOf(a, same, "int64_t s2 = b_size[0];"), []int{3}, []int{1, 3, 10}, []int{0, 11}},
		"either symbol":   {sourceOf(square), []int{3, 4}, []int{3, 4}, []int{5}},
		"assertion":       {sourceOf(square, `assert_size_stride(b, {1L + 2L*s2, }, {1L, }, "input");`), []int{3, 4}, []int{9}, []int{3, 4, 7}},
		"only a multiple": {sourceOf(a, "if (b_size[0] < 8) assert_size_stride(b, {4L*s9}"), []int{3}, []int{8, 12}, []int{4, 10}},
		"strided example": {sourceOf(a, "if (4 != b_size[0]) if (2 != b_stride[0])"), []int{3}, nil, []int{4}},
	} {
		sig := testdev.Must(parseSignature(c.source))(t)
		check := func(b int) error {
			return sig.check(&call{inputs: []Tensor{{layout: layout{"float32", c.a}}, {layout: layout{"float32", []int{b}}}}})
		}
		for _, b := range c.good {
			if err := check(b); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, b := range c.bad {
			if err := check(b); err == nil || !strings.Contains(err.Error(), "input 1") {
				t.Errorf("%s: a size of %d gave %v", name, b, err)
			}
		}
	}
}

func TestAMaskMustMatchEvenWhereBoundsAreEqual(t *testing.T) {
	sig := testdev.Must(parseSignature(sourceOf("int64_t s1 = a_size[0]; int64_t s2 = a_size[1]; if (1 != b_stride[1])")))(t)
	for _, mask := range [][]int{{3, 5}, {5, 3}, {3, 3}, {5, 5}} {
		err := sig.check(&call{inputs: []Tensor{{layout: layout{"float32", []int{3, 5}}}, {layout: layout{"float32", mask}}}})
		if matches := mask[0] == 3 && mask[1] == 5; matches != (err == nil) {
			t.Errorf("a mask of %v gave %v", mask, err)
		}
	}
}
