// Package wgslkernels holds the WGSL forms of the shared test kernels. They take
// the same arguments as the other forms.
//
// WGSL has no clock and no 64-bit numbers, which leaves empty, saxpy, affine, mix
// and apply_struct, with blocks of 256 threads, and index3d, with blocks of 8x4x2.
// apply_struct adds in 32 bits, so it can round differently from the other forms.
package wgslkernels

import _ "embed"

// WGSL is the source of every kernel.
//
//go:embed kernels.wgsl
var WGSL string
