// The provider's own kernels. After a change, run scripts/build-kernels; move.go has their layouts.

typedef unsigned int u32;
typedef unsigned long long u64;

// A move copies size bytes, or writes zeros if from is null.
struct Move {
    char* to;
    const char* from;
    u64 size;
};

// Unless counter is null, seq is written there once every move is visible to the host.
template <int N> struct Moves {
    volatile u64* counter;
    u64 seq;
    u32* ended; // counts this launch's blocks, and is left at zero
    Move of[N];
};

constexpr int threads = 256;

// Copies as many whole Ts as there are from byte start on, and returns where it stopped.
template <typename T> static __device__ u64 moveAs(const Move& m, u64 start) {
    T* to = (T*)(m.to + start);
    const T* from = (const T*)(m.from + start);
    u64 count = (m.size - start) / sizeof(T);
#pragma unroll 1
    for (u64 i = blockIdx.y * threads + threadIdx.x; i < count; i += gridDim.y * threads)
        to[i] = m.from ? __ldcv(from + i) : T{}; // uncached, as the host rewrites its memory
    return start + count * sizeof(T);
}

// The grid has a column of blocks for each move.
template <int N> static __device__ void moveAll(const Moves<N>& moves) {
    const Move m = moves.of[blockIdx.x];
    u64 misaligned = (u64)m.to | (u64)m.from, done = 0;
    if (misaligned % 16 == 0) done = moveAs<uint4>(m, 0);
    else if (misaligned % 4 == 0) done = moveAs<u32>(m, 0);
    moveAs<unsigned char>(m, done);
    if (!moves.counter) return;

    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence_system();
    u32 last = gridDim.x * gridDim.y - 1;
    if (last > 0) {
        if (atomicInc(moves.ended, last) != last) return;
        __threadfence_system();
    }
    *moves.counter = moves.seq;
}

extern "C" {

// One for each counter of the GPU.
__device__ u32 ended[4096];

// Arguments are copied whole on each launch, so there are three sizes.
__global__ void move2(const __grid_constant__ Moves<2> moves) { moveAll(moves); }
__global__ void move16(const __grid_constant__ Moves<16> moves) { moveAll(moves); }
__global__ void move128(const __grid_constant__ Moves<128> moves) { moveAll(moves); }

__global__ void signal_end(volatile u64* counter, u64 seq) {
    __threadfence_system();
    *counter = seq;
}

// Pads a graph to one of the shapes that are kept, and runs before one with branches whose arguments have changed.
__global__ void nothing() {}

}
