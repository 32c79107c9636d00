// What matters only beside other libraries and other GPUs.

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
int standin_stream_uses(CUstream s) { LOCKED; return s->uses; }
CUstream standin_awaited(CUstream s) { LOCKED; return s->awaited; }
#pragma GCC diagnostic pop

CUresult cuStreamGetCtx(CUstream s, CUcontext *c) { CALL_IN_CONTEXT; *c = used(s)->context; return 0; }
CUresult cuStreamIsCapturing(CUstream s, CUstreamCaptureStatus *status) { CALL_IN_CONTEXT; *status = used(s)->capture != NULL; return 0; }

static int in_context(CUdeviceptr addr, size_t size, CUcontext c) {
    return allocated(addr, size) && (*find(addr))->type == DEVICE_MEMORY && (*find(addr))->ordinal == c - contexts;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from, size_t n, CUstream s) {
    CALL_IN_CONTEXT;
    if (!in_context(dst, n, to) || !in_context(src, n, from)) return INVALID_VALUE;
    return enqueue(used(s), copy_of(dst, src, n));
}

// The context forgets its memory, so a later use of any is refused.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice d) {
    CALL;
    for (struct block **link = &blocks, *b; (b = *link);)
        if (b->ordinal == d) {
            *link = b->next;
            if (!b->variable) destroy(b);
        } else {
            link = &b->next;
        }
    return 0;
}
