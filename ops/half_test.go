package ops_test

import (
	"math"
	"testing"

	"github.com/gpuasync/gpuasync/ops"
)

// A halfFormat is a 16-bit float, with its conversions on plain bits.
type halfFormat struct {
	name         string
	fractionBits int
	widen        func(uint16) float32
	narrow       func(float32) uint16
}

var halfFormats = []halfFormat{
	{"Float16", 10, func(h uint16) float32 { return ops.Float16(h).Float32() },
		func(f float32) uint16 { return uint16(ops.NewFloat16(f)) }},
	{"BFloat16", 7, func(h uint16) float32 { return ops.BFloat16(h).Float32() },
		func(f float32) uint16 { return uint16(ops.NewBFloat16(f)) }},
}

const signBit = 0x8000

func (f halfFormat) infinity() uint16 { return 0x7fff >> f.fractionBits << f.fractionBits }

// ladder is the value of every pattern from zero to infinity's, found by adding up
// steps that double with each exponent. The last is where infinity would be if finite.
func (f halfFormat) ladder() []float64 {
	bias := int(f.infinity()>>f.fractionBits) / 2
	values, step := []float64{0}, math.Ldexp(1, 1-bias-f.fractionBits)
	for bits := range int(f.infinity()) {
		if bits >= 2<<f.fractionBits && bits%(1<<f.fractionBits) == 0 {
			step *= 2
		}
		values = append(values, values[bits]+step)
	}
	return values
}

func TestEveryHalfWidensExactly(t *testing.T) {
	for _, f := range halfFormats {
		values := f.ladder()
		values[f.infinity()] = math.Inf(1)
		for bits := range uint16(signBit) {
			for sign, factor := range map[uint16]float64{0: 1, signBit: -1} {
				got := float64(f.widen(sign | bits))
				if bits > f.infinity() {
					if !math.IsNaN(got) {
						t.Fatalf("%s %#04x is %g, want NaN", f.name, sign|bits, got)
					}
				} else if want := factor * values[bits]; math.Float64bits(got) != math.Float64bits(want) {
					t.Fatalf("%s %#04x is %g, want %g", f.name, sign|bits, got, want)
				}
			}
		}
	}
}

func TestEveryHalfBoundaryRoundsToNearestEven(t *testing.T) {
	for _, f := range halfFormats {
		want := func(value float32, bits uint16) {
			if up, down := f.narrow(value), f.narrow(-value); up != bits || down != signBit|bits {
				t.Fatalf("%s of ±%g is %#04x and %#04x, want ±%#04x", f.name, value, up, down, bits)
			}
		}
		values := f.ladder()
		for low := range f.infinity() {
			tie := float32((values[low] + values[low+1]) / 2)
			want(float32(values[low]), low)
			want(math.Nextafter32(tie, 0), low)
			want(tie, low+low%2)
			want(math.Nextafter32(tie, math.MaxFloat32), low+1)
		}
		want(math.SmallestNonzeroFloat32, 0)
		want(math.MaxFloat32, f.infinity())
		want(float32(math.Inf(1)), f.infinity())
	}
}

func TestNaNStaysNaN(t *testing.T) {
	for _, f := range halfFormats {
		for _, bits := range []uint32{0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff} {
			if got := f.narrow(math.Float32frombits(bits)); got&^signBit <= f.infinity() {
				t.Errorf("%s of NaN %#x is %#04x", f.name, bits, got)
			}
		}
	}
}

func TestHalvesOfKnownValues(t *testing.T) {
	for value, want := range map[float32][2]uint16{
		1: {0x3c00, 0x3f80}, -2: {0xc000, 0xc000}, 65504: {0x7bff, 0x4780}, math.Pi: {0x4248, 0x4049},
	} {
		if got := [2]uint16{uint16(ops.NewFloat16(value)), uint16(ops.NewBFloat16(value))}; got != want {
			t.Errorf("%g is %#04x, want %#04x", value, got, want)
		}
	}
}
