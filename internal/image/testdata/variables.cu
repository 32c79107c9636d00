// Each way of using a variable. The generate script compiles this.
#include <assert.h>
#include <stdio.h>

__device__ int counter, hidden, behind_virtual;
__device__ float table[4] = {1, 2, 3, 4}, pointee[4];
__device__ long long offsets[4];
__device__ float *where = pointee;
__constant__ float weights[4];

__device__ __noinline__ void add(int *to) { *to += 1; }
__device__ __noinline__ void count() { counter++; }

struct Shape {
    virtual __device__ void draw() { behind_virtual++; }
};

extern "C" {
__global__ void none(float *x) { assert(x[1]); printf("%s", "text"); x[0] = sinf(x[1]); }
__global__ void reads(float *x) { x[0] = table[threadIdx.x] * weights[threadIdx.y] + counter; }
__global__ void indexes(float *x, long long *y) { x[offsets[threadIdx.x]] = 1; y[0] = offsets[1]; }
__global__ void stores(int v) { counter = v; }
__global__ void adds() { atomicAdd(&counter, 1); }
__global__ void chooses(int *x, bool own) { (own ? &counter : x)[threadIdx.x] = 1; }
__global__ void calls() { count(); }
__global__ void passes(int *x) { add(&hidden); add(x); }
__global__ void remembers(int *x) { static int calls; *x = calls++; }
__global__ void writes_through() { where[threadIdx.x] = 1; }
__global__ void reads_through(float *x) { *x = where[threadIdx.x]; }
__global__ void constructs(Shape **s) { *s = new Shape; }
__global__ void dispatches(Shape **s) { (*s)->draw(); }
}
