// Buffer arguments go to the storage variables, and scalars to the uniform's members.
struct Params { limit: u32, n: u32 }
@group(0) @binding(0) var<storage, read> starts: array<u32>;
@group(0) @binding(1) var<storage, read_write> steps: array<u32>;
@group(0) @binding(2) var<uniform> params: Params;

@compute @workgroup_size(256)
fn collatz(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= params.n { return; }
    var count = 0u;
    for (var x = starts[id.x]; x != 1u && count < params.limit; count++) {
        x = select(3u * x + 1u, x / 2u, x % 2u == 0u);
    }
    steps[id.x] = count;
}
