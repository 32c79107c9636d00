// Awkward declarations for the parsers. The generate script compiles this.
struct Mixed { char c; double d; };
struct Large { int words[1100]; };

// These take more room in memory than in the file.
__device__ int table[1 << 16];
__device__ int primes[3] = {2, 3, 5};

__device__ __noinline__ int helper(int i) { return primes[i] + table[i]; }

extern "C" __global__ void none() {}

extern "C" __global__ void __launch_bounds__(128)
scalars(char c, short s, float f, double d, Mixed m, void** out) {
    __shared__ volatile int tile[12000];
    tile[s] = helper(c);
    *out = malloc(tile[c]);
}

// Past about 4 KiB of parameters, a cubin describes them in another way.
extern "C" __global__ void large(char c, Large l) {}

namespace ns {
template <class T> __global__ void scale(T* x, T by) { *x *= by; }
template __global__ void scale<float>(float*, float);
}
