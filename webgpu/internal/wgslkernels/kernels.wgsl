// A kernel's parameters are the variables it uses, so kernels reuse binding numbers.

const threads = 256u;

// An unsigned count, so that the last step of a grid-stride loop cannot wrap.
fn count(n: i32) -> u32 {
    return u32(max(n, 0));
}

@compute @workgroup_size(threads)
fn empty() {}

struct SaxpyParams { a: f32, n: i32 }
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> saxpy_params: SaxpyParams;

@compute @workgroup_size(threads)
fn saxpy(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) blocks: vec3<u32>) {
    for (var i = id.x; i < count(saxpy_params.n); i += blocks.x * threads) {
        y[i] = saxpy_params.a * x[i] + y[i];
    }
}

struct AffineParams { mul: u32, add: u32, n: i32 }
@group(0) @binding(0) var<storage, read_write> dst: array<u32>;
@group(0) @binding(1) var<uniform> affine_params: AffineParams;

@compute @workgroup_size(threads)
fn affine(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) blocks: vec3<u32>) {
    for (var i = id.x; i < count(affine_params.n); i += blocks.x * threads) {
        dst[i] = dst[i] * affine_params.mul + affine_params.add;
    }
}

struct MixParams { salt: u32, n: i32 }
@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<uniform> mix_params: MixParams;

@compute @workgroup_size(threads)
fn mix(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) blocks: vec3<u32>) {
    for (var i = id.x; i < count(mix_params.n); i += blocks.x * threads) {
        dst[i] = dst[i] * 31u + src[i] + mix_params.salt;
    }
}

@compute @workgroup_size(8, 4, 2)
fn index3d(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) blocks: vec3<u32>) {
    let i = (id.z * blocks.y * 4u + id.y) * blocks.x * 8u + id.x;
    dst[i] = i;
}

// bias holds the bits of a float64, low word first.
struct Params { scale: f32, offset: i32, bias: vec2<u32> }
struct ApplyParams { p: Params, n: i32 }
@group(0) @binding(2) var<uniform> apply_params: ApplyParams;

// narrow truncates a float64 that is zero or a normal float32's size.
fn narrow(bits: vec2<u32>) -> f32 {
    let exponent = (bits.y >> 20u) & 0x7ffu;
    let fraction = ((bits.y & 0xfffffu) << 3u) | (bits.x >> 29u);
    let magnitude = select(((exponent - (1023u - 127u)) << 23u) | fraction, 0u, exponent == 0u);
    return bitcast<f32>((bits.y & 0x80000000u) | magnitude);
}

@compute @workgroup_size(threads)
fn apply_struct(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) blocks: vec3<u32>) {
    for (var i = id.x; i < count(apply_params.n); i += blocks.x * threads) {
        y[i] = y[i] * apply_params.p.scale + f32(apply_params.p.offset) + narrow(apply_params.p.bias);
    }
}
