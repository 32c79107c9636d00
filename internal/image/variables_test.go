package image

import (
	"strings"
	"testing"
)

// describeVariables marks what the kernel writes with "=", and what only others write with "~".
func describeVariables(m *Module, kernel string) string {
	var names []string
	for _, v := range m.VariablesOf(kernel) {
		switch {
		case v.Written:
			names = append(names, v.Name+"=")
		case v.Changes:
			names = append(names, v.Name+"~")
		default:
			names = append(names, v.Name)
		}
	}
	return strings.Join(names, " ")
}

func wantVariables(t *testing.T, m *Module, wants map[string]string) {
	t.Helper()
	for kernel, want := range wants {
		if got := describeVariables(m, kernel); got != want {
			t.Errorf("%s uses %q, want %q", kernel, got, want)
		}
	}
}

func TestVariablesOfCompiledKernels(t *testing.T) {
	wantVariables(t, mustParsePTX(t, string(fixture(t, "variables.ptx"))), map[string]string{
		"none":           "",
		"reads":          "counter~ table weights",
		"indexes":        "offsets",
		"stores":         "counter=",
		"adds":           "counter=",
		"chooses":        "counter=",
		"calls":          "counter=",
		"passes":         "hidden=",
		"remembers":      "_ZZ9remembersE5calls=",
		"writes_through": "hidden= pointee= where=",
		"reads_through":  "hidden~ pointee~ where~",
		"constructs":     "",
		"dispatches":     "behind_virtual=",
	})
}

func TestVariablesOfHandWrittenPTX(t *testing.T) {
	const head = ".version 8.0\n.target sm_90\n.global .u32 a[2] = {1, 2}, v[4];\n.const .u64 c;\n.shared .u32 s;\n"
	for body, want := range map[string]string{
		"st.shared.u32 [s], 1;":                                                  "",
		"ld.global.L2::128B.v2.u32 {x, y}, [v+8]; st.u32 [p], x;":                "v",
		"prefetch.global.L2 [v];":                                                "v",
		"cp.async.ca.shared::cta.global [s], [v], 4;":                            "v",
		"cp.async.bulk.global.shared::cta.bulk_group [v], [s], 16;":              "v=",
		"again: @!q red.global.add.u32 [v], 1;":                                  "v=",
		"back: st.u32 [p], 1; mov.u64 b, v; mad.wide.u32 p, i, 4, b; bra back;":  "v=",
		"mov.u64 p, v; mov.b64 {lo, hi}, p; mov.b64 q, {lo, hi}; st.u32 [q], 1;": "v=",
		"mov.u64 p, v; st.u64 [out], p;":                                         "v=",
		"mov.u64 p, v; atom.exch.b64 old, [out], p;":                             "v=",
		"mov.u64 p, c; st.u64 [out], p;":                                         "c",
		"ld.const.u64 p, [c]; st.u32 [p], 1;":                                    "c=",
		".loc 1 2 3\n st.u32 [a], 1;":                                            "a=",
		"{ .global .u32 own; st.u32 [own], 1; }":                                 "own=",
	} {
		if got := describeVariables(mustParsePTX(t, head+".entry k() {"+body+"}"), "k"); got != want {
			t.Errorf("%s uses %q, want %q", body, got, want)
		}
	}
}

func TestVariablesOfBinaries(t *testing.T) {
	for _, file := range []string{"sm75.cubin", "sm100.cubin", "relocatable.cubin"} {
		m := mustParseBinary(t, fixture(t, file), 75)
		if got := describeVariables(m, "none"); got != "table=" && got != "primes=" {
			t.Errorf("a kernel of %s uses %q, want it to write a variable", file, got)
		}
	}
	wantVariables(t, mustParseBinary(t, fixture(t, "cupy.cubin"), 90), map[string]string{"store": "", "not read": "="})
	wantVariables(t, mustParseBinary(t, fixture(t, "default.fatbin"), 75), map[string]string{"none": "", "scalars": "primes table"})
}
