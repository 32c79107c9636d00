// Package wgslkernels holds the WGSL forms of the shared test kernels. They take
// the same arguments as the other forms.
//
// WGSL has no clock and no 64-bit numbers, which leaves empty, saxpy, affine and
// mix, with blocks of 256 threads, and index3d, with blocks of 8x4x2.
package wgslkernels

import _ "embed"

// WGSL is the source of every kernel.
//
//go:embed kernels.wgsl
var WGSL string
