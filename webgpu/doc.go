// Package webgpu runs gpuasync programs on any GPU with a Vulkan driver.
// Importing it makes devctx.Open("webgpu") work:
//
//	import _ "github.com/gpuasync/gpuasync/webgpu"
//
// Discrete GPUs come first, then integrated ones, and software Vulkan last.
// "auto" then tries cuda, webgpu and cpu, and passes over software Vulkan.
//
// With CGO_ENABLED=0, build with -tags nofakecgo. This package's library and
// purego each bring a stand-in for runtime/cgo, and a program can link only one.
//
// # Kernels
//
// Each @compute entry point of a WGSL module is a kernel. Its parameters are
// the @group(0) variables it uses. Buffer arguments go to the var<storage>
// variables in binding order. Scalar arguments fill the members of its one
// var<uniform> in order. So this kernel
//
//	struct Params { a: f32, n: i32 }
//	@group(0) @binding(0) var<storage, read> x: array<f32>;
//	@group(0) @binding(1) var<storage, read_write> y: array<f32>;
//	@group(0) @binding(2) var<uniform> p: Params;
//	@compute @workgroup_size(256) fn saxpy(...) { ... }
//
// is launched like its CUDA twin:
//
//	saxpy.Launch(ops.Grid1D(n, 256), a, ops.In(x), y, int32(n))
//
// f32, i32 and u32 take float32, int32 and uint32. Go structs and arrays match
// if they have the same size, and floats and integers at the same offsets.
// The grid's threads must equal @workgroup_size. Arguments may overlap
// only if both are var<storage, read>. Overrides keep their default values.
//
// # Limits
//
// Copies and fills work at any offset and size. A kernel's buffer must not be
// empty, must start at the device's storage alignment (at most 256 bytes) and
// must fit its binding size (at least 128 MiB). A grid has at most 65535 blocks
// in each dimension and no dynamic shared memory. All streams of a device share
// one queue. Raw sessions, foreign memory, module variables and timing are
// refused with [errors.ErrUnsupported].
package webgpu
