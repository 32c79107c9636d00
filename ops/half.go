package ops

import "math"

// Float16 is the bits of an IEEE 754 half-precision number, CUDA's __half.
type Float16 uint16

// NewFloat16 rounds f to the nearest Float16, ties to even.
func NewFloat16(f float32) Float16 {
	sign := Float16(math.Float32bits(f)>>16) & 0x8000
	size := math.Abs(float64(f))
	switch {
	case math.IsNaN(size):
		return sign | 0x7e00
	case size >= 65520:
		return sign | 0x7c00
	case size < 0x1p-14:
		return sign | Float16(math.RoundToEven(size*0x1p24))
	}
	// The significand's leading 1, and any carry from rounding, add to the exponent.
	fraction, exponent := math.Frexp(size)
	return sign | (Float16(exponent+13)<<10 + Float16(math.RoundToEven(fraction*0x1p11)))
}

// Float32 converts exactly.
func (h Float16) Float32() float32 {
	exponent, significand := int(h>>10&0x1f), float64(h&0x3ff)
	var size float64
	switch {
	case exponent == 0:
		size = significand * 0x1p-24
	case exponent < 0x1f:
		size = math.Ldexp(0x400+significand, exponent-25)
	case significand == 0:
		size = math.Inf(1)
	default:
		size = math.NaN()
	}
	return math.Float32frombits(math.Float32bits(float32(size)) | uint32(h&0x8000)<<16)
}

// BFloat16 is the upper 16 bits of a float32, CUDA's __nv_bfloat16.
type BFloat16 uint16

// NewBFloat16 rounds f to the nearest BFloat16, ties to even.
func NewBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BFloat16(bits>>16) | 0x40 // rounding could turn it into an infinity
	}
	return BFloat16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 converts exactly.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }
