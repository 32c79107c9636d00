// Allocations, pools and pointer attributes.

enum { HOST_MEMORY = 1, DEVICE_MEMORY = 2 };

struct CUmemPoolHandle_st { uint64_t used, reserved, threshold; };
static struct block { struct block *next; char *start; size_t size; int type, ordinal; CUmemoryPool pool; int variable; } *blocks; // a variable's block is its module's

// The most pinned memory, registered or allocated, and the most device memory.
#ifndef HOST_BYTES
#define HOST_BYTES (8ull << 30)
#endif
#ifndef DEVICE_BYTES
#define DEVICE_BYTES (8ull << 30)
#endif
#ifndef READ_ONLY_REGISTER
#define READ_ONLY_REGISTER 1
#endif
static size_t in_use[3]; // by type
static size_t spare_bytes; // in all pools

static void resize(CUmemoryPool pool, uint64_t used, uint64_t reserved) {
    spare_bytes += (reserved - used) - (pool->reserved - pool->used);
    pool->used = used, pool->reserved = reserved;
}

static int fits(size_t size, int type) { return size <= (type == HOST_MEMORY ? HOST_BYTES : DEVICE_BYTES) - in_use[type]; }

static CUresult allocate(void *out, size_t size, int type, CUmemoryPool pool) {
    if (size == 0) return INVALID_VALUE;
    // As in the driver, a pool's spare memory serves only that pool.
    size_t withheld = type == DEVICE_MEMORY ? spare_bytes - (pool ? pool->reserved - pool->used : 0) : 0;
    if (size > 1u << 30 || !fits(size + withheld, type)) return OUT_OF_MEMORY;
    in_use[type] += size;
    struct block *b = make(sizeof *b);
    *b = (struct block){blocks, aligned_alloc(256, (size + 255) & ~255), size, type, current - contexts, pool};
    blocks = b;
    memset(b->start, 0xcd, size); // the driver does not zero memory
    memcpy(out, &b->start, sizeof b->start);
    if (pool) resize(pool, pool->used + size, pool->used + size > pool->reserved ? pool->used + size : pool->reserved);
    return 0;
}

static struct block **find(CUdeviceptr addr) {
    struct block **b = &blocks;
    while (*b && addr - (CUdeviceptr)(*b)->start >= (*b)->size) b = &(*b)->next;
    return b;
}

static int allocated(CUdeviceptr addr, size_t size) {
    struct block *b = *find(addr);
    return b && addr + size <= (CUdeviceptr)b->start + b->size;
}

static CUresult deallocate(CUdeviceptr addr, int type) {
    struct block **link = find(addr), *b = *link;
    if (!b || b->type != type) return INVALID_VALUE;
    *link = b->next;
    if (b->pool) {
        uint64_t used = b->pool->used - b->size;
        resize(b->pool, used, used >= b->pool->threshold ? used : b->pool->reserved);
    }
    in_use[type] -= b->size;
    check_memory_unused(b->start, b->size);
    free(b->start);
    return destroy(b);
}

CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t size) { CALL_IN_CONTEXT; return allocate(p, size, DEVICE_MEMORY, NULL); }
CUresult cuMemFree_v2(CUdeviceptr p) { CALL_IN_CONTEXT; return deallocate(p, DEVICE_MEMORY); }
CUresult cuMemHostAlloc(void **p, size_t size, unsigned flags) { CALL_IN_CONTEXT; return allocate(p, size, HOST_MEMORY, NULL); }
CUresult cuMemFreeHost(void *p) { CALL_IN_CONTEXT; return deallocate((CUdeviceptr)p, HOST_MEMORY); }

CUresult cuMemHostRegister_v2(void *p, size_t size, unsigned flags) {
    CALL_IN_CONTEXT;
    if (flags & 8 && !READ_ONLY_REGISTER) return 801;
    if (allocated((CUdeviceptr)p, 1)) return 712;
    if (!fits(size, HOST_MEMORY)) return OUT_OF_MEMORY;
    in_use[HOST_MEMORY] += size;
    struct block *b = make(sizeof *b);
    *b = (struct block){blocks, p, size, HOST_MEMORY, current - contexts};
    blocks = b;
    return 0;
}

CUresult cuMemHostUnregister(void *p) {
    CALL_IN_CONTEXT;
    struct block **link = find((CUdeviceptr)p), *b = *link;
    if (!b || b->start != p) return 713;
    check_memory_unused(b->start, b->size);
    in_use[HOST_MEMORY] -= b->size;
    *link = b->next;
    return destroy(b);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *d, void *p, unsigned flags) { CALL_IN_CONTEXT; *d = (CUdeviceptr)p; return 0; }

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    CALL_IN_CONTEXT;
    size_t taken = in_use[DEVICE_MEMORY] + spare_bytes;
    *total = DEVICE_BYTES, *free = taken < *total ? *total - taken : 0;
    return 0;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *props) {
    CALL_IN_CONTEXT;
    if (props->allocType != 1 || props->location.type != 1 || props->location.id != current - contexts) return INVALID_VALUE;
    *pool = make(sizeof **pool);
    return 0;
}
CUresult cuMemPoolDestroy(CUmemoryPool pool) { CALL; return pool->used ? INVALID_VALUE : (resize(pool, 0, 0), destroy(pool)); }
CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) { CALL; resize(pool, pool->used, pool->used); return 0; }
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *v) { CALL; *(uint64_t *)v = pool->reserved; return 0; }
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *v) { CALL; pool->threshold = *(uint64_t *)v; return 0; }
CUresult cuMemFreeAsync(CUdeviceptr p, CUstream s) { CALL_IN_CONTEXT; return deallocate(p, DEVICE_MEMORY); }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *p, size_t size, CUmemoryPool pool, CUstream s) {
    CALL_IN_CONTEXT;
    return allocate(p, size, DEVICE_MEMORY, pool);
}

CUresult cuPointerGetAttribute(void *v, CUpointer_attribute attr, CUdeviceptr p) {
    CALL_IN_CONTEXT;
    struct block *b = *find(p);
    if (!b) return INVALID_VALUE;
    switch ((int)attr) {
    case 2: *(int *)v = b->type; return 0;
    case 9: *(int *)v = b->ordinal; return 0;
    case 11: *(char **)v = b->start; return 0;
    case 12: *(size_t *)v = b->size; return 0;
    }
    return INVALID_VALUE;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr dst, const void *src, size_t n) { CALL_IN_CONTEXT; memcpy((void *)dst, src, n); return 0; }
CUresult cuMemcpyDtoH_v2(void *dst, CUdeviceptr src, size_t n) { CALL_IN_CONTEXT; memcpy(dst, (void *)src, n); return 0; }
