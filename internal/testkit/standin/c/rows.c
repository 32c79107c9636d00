// Strided copies.

#ifndef REAL_HEADER
typedef struct {
    size_t srcXInBytes, srcY; int srcMemoryType; const void *srcHost; CUdeviceptr srcDevice; void *srcArray; size_t srcPitch;
    size_t dstXInBytes, dstY; int dstMemoryType; void *dstHost; CUdeviceptr dstDevice; void *dstArray; size_t dstPitch;
    size_t WidthInBytes, Height;
} CUDA_MEMCPY2D;
#endif

static int holds_rows(CUdeviceptr addr, int type, size_t pitch, const CUDA_MEMCPY2D *p) {
    return type == 4 && pitch >= p->WidthInBytes && pitch <= INT32_MAX && allocated(addr, (p->Height - 1) * pitch + p->WidthInBytes);
}

// Takes only unified addresses, with no x or y.
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *p, CUstream s) {
    CALL_IN_CONTEXT;
    if (p->srcXInBytes || p->srcY || p->dstXInBytes || p->dstY) return INVALID_VALUE;
    if (!holds_rows(p->srcDevice, p->srcMemoryType, p->srcPitch, p) || !holds_rows(p->dstDevice, p->dstMemoryType, p->dstPitch, p)) return INVALID_VALUE;
    for (size_t row = 0; row < p->Height; row++)
        enqueue(s, copy_of(p->dstDevice + row * p->dstPitch, p->srcDevice + row * p->srcPitch, p->WidthInBytes));
    return 0;
}
