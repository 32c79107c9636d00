package image

import "testing"

func TestDemangles(t *testing.T) {
	for _, c := range []struct {
		symbol, name string
		want         bool
	}{
		{"_Z5saxpyfPKfPfi", "saxpy", true},
		{"_ZL5saxpyv", "saxpy", true},
		{"_Z5scaleIfEvPT_", "scale", true},
		{"_ZN2ns5scaleIfEEvPT_S1_", "scale", true},
		{"_ZN2ns5scaleIfEEvPT_S1_", "ns::scale", true},
		{"_ZN1a1bL4stepEv", "step", true},
		{"_ZN12_GLOBAL__N_14stepEv", "step", true},
		{"_Z5saxpyv", "axpy", false},
		{"_Z5saxpyv", "sax", false},
		{"_Z5saxpyv", "", false},
		{"_ZN2ns5scaleEv", "ns", false},
		{"_ZN2ns5scaleEv", "other::scale", false},
		{"_Z5apply6Params", "Params", false},
		{"_ZN2ns3runI4StepEEvv", "Step", false},
		{"_ZN2ns7counterE", "counter", false},
		{"_Z9saxpy", "saxpy", false},
		{"_Z99999999999999999999saxpyv", "saxpy", false},
		{"saxpy", "saxpy", false},
	} {
		if got := Demangles(c.symbol, c.name); got != c.want {
			t.Errorf("Demangles(%q, %q) = %v", c.symbol, c.name, got)
		}
	}
}
