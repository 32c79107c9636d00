// Kernels that differ only in what they add, for loads that need many distinct ones. After a
// change, run scripts/build-kernels and update family.go.

typedef unsigned int u32;
typedef unsigned long long u64;

static __device__ __forceinline__ u64 now() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns) : : "memory");
    return ns;
}

static __device__ __forceinline__ void slow_scale(const u32* x, u32* y, u32 factor, int n, u64 ns, u32 add) {
    for (u64 start = now(); now() - start < ns;) {}
#pragma unroll 1
    for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = x[i] * factor + add;
}

#define MEMBER(k)                                                                                   \
    extern "C" __global__ void slow_scale_##k(const u32* x, u32* y, u32 factor, int n, u64 ns) {    \
        slow_scale(x, y, factor, n, ns, 1 + k);                                                     \
    }

MEMBER(0) MEMBER(1) MEMBER(2) MEMBER(3) MEMBER(4) MEMBER(5) MEMBER(6) MEMBER(7)
MEMBER(8) MEMBER(9) MEMBER(10) MEMBER(11) MEMBER(12) MEMBER(13) MEMBER(14) MEMBER(15)
MEMBER(16) MEMBER(17) MEMBER(18) MEMBER(19) MEMBER(20) MEMBER(21) MEMBER(22) MEMBER(23)
MEMBER(24) MEMBER(25) MEMBER(26) MEMBER(27) MEMBER(28) MEMBER(29) MEMBER(30) MEMBER(31)
