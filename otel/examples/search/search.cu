struct Neighbour {
    int row;
    float distance;
};

typedef unsigned long long Key;

static const int kWarp = 32;
static const unsigned kWholeWarp = 0xffffffffu;
static const Key kNoKey = ~0ull;

// The squared distance from the query to each row. A warp takes a row, so that
// its loads are adjacent. Blocks are whole warps.
extern "C" __global__ void distances(const float *matrix, const float *query, float *out, int rows, int dim) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / kWarp;
    int lane = threadIdx.x % kWarp;
    if (row >= rows) return;

    const float *vector = matrix + (size_t)row * dim;
    float sum = 0;
    for (int i = lane; i < dim; i += kWarp) {
        float difference = vector[i] - query[i];
        sum += difference * difference;
    }
    for (int step = kWarp / 2; step > 0; step /= 2) sum += __shfl_down_sync(kWholeWarp, sum, step);
    if (lane == 0) out[row] = sum;
}

// The k <= rows nearest, in order, by one block of whole warps. Each pass finds
// the least key above the last. A key is the distance's bits and then the row:
// floats that are not negative sort as their bits do.
extern "C" __global__ void nearest(const float *distances, Neighbour *out, int rows, int k) {
    __shared__ Key least;
    Key from = 0;
    for (int rank = 0; rank < k; rank++) {
        if (threadIdx.x == 0) least = kNoKey;
        __syncthreads();

        Key mine = kNoKey;
#pragma unroll 8
        for (int row = threadIdx.x; row < rows; row += blockDim.x) {
            Key key = (Key)__float_as_uint(distances[row]) << 32 | (unsigned)row;
            if (key >= from && key < mine) mine = key;
        }
        for (int step = kWarp / 2; step > 0; step /= 2) mine = min(mine, __shfl_down_sync(kWholeWarp, mine, step));
        if (threadIdx.x % kWarp == 0) atomicMin(&least, mine);
        __syncthreads();

        Key found = least;
        __syncthreads();  // all have read it before the next pass resets it
        if (threadIdx.x == 0) out[rank] = {(int)(unsigned)found, __uint_as_float((unsigned)(found >> 32))};
        from = found + 1;
    }
}
