package image

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzText(f *testing.F) {
	for _, src := range savedForms("// é\ncode\n") {
		f.Add(src)
	}
	f.Fuzz(func(t *testing.T, src string) {
		text, err := Text(src)
		if err != nil {
			wantError(t, err, "")
		} else if text == "" || strings.ContainsAny(text, "\x00\r") || strings.HasPrefix(text, "\ufeff") {
			t.Errorf("not normalised: %q", text)
		}
	})
}

func FuzzParsePTX(f *testing.F) {
	f.Add(string(fixture(f, "sm100.ptx")))
	f.Add(ptxHeader + `.global .u64 a, p = generic(a); .func f() { st.u32 [a], 1; } .entry k() { l: @!q ld.u64 x, [p]; st.L2::e.u32 [x], 1; call f, (); }`)
	f.Add(ptxHeader + `.file 1 "é" /* é */ .entry k(.param .align 8 .b8 a[16], .param .u64 .ptr .global b) .pragma "x"; {{}}`)
	f.Fuzz(func(t *testing.T, src string) {
		m, err := ParsePTX(src)
		if err != nil {
			wantError(t, err, "")
			return
		}
		wantSoundParams(t, m)
		if bytes.IndexByte(m.Code, 0) != len(m.Code)-1 || slices.Max(m.Code) > 0x7f {
			t.Errorf("Code is not ASCII with one final NUL: %q", m.Code)
		}
		if again := mustParsePTX(t, string(m.Code)); !reflect.DeepEqual(again, m) {
			t.Errorf("Code parses to %v, but its source to %v", again, m)
		}
	})
}

func FuzzParseBinary(f *testing.F) {
	for _, file := range []string{"sm75.cubin", "sm100.cubin", "plain.fatbin", "zstd.fatbin", "lz4.fatbin", "cupy.cubin"} {
		f.Add(fixture(f, file))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := ParseBinary(b, 75)
		if err != nil {
			wantError(t, err, "")
			return
		}
		wantSoundParams(t, m)
		if !bytes.Equal(m.Code, b) && string(m.Code) != string(b)+"\x00" {
			t.Error("Code differs from the input")
		}
	})
}

func wantSoundParams(t *testing.T, m *Module) {
	t.Helper()
	for _, k := range m.Kernels {
		for _, p := range k.Params {
			if p.Kind == Reference {
				continue
			}
			if p.Size < 1 || p.Size > maxParamBytes || p.Align < 1 || p.Align&(p.Align-1) != 0 {
				t.Errorf("kernel %q has the parameter %+v", k.Name, p)
			}
		}
	}
}
