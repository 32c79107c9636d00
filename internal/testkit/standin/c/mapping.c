// Virtual memory management. Reserving addresses takes the memory, and mapping makes it a block.

enum { PAGE_BYTES = 2 << 20 };

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *prop, CUmemAllocationGranularity_flags option) {
    CALL;
    *bytes = PAGE_BYTES;
    return MAPPING ? 0 : 801;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *pages, size_t size, const CUmemAllocationProp *prop, unsigned long long flags) {
    CALL_IN_CONTEXT;
    if (size % PAGE_BYTES || prop->type != 1 || prop->location.type != 1 || prop->location.id != current - contexts) return INVALID_VALUE;
    if (!fits(size + spare_bytes, DEVICE_MEMORY)) return OUT_OF_MEMORY;
    *pages = (uintptr_t)make(1);
    return 0;
}
CUresult cuMemRelease(CUmemGenericAllocationHandle pages) { CALL; return destroy((void *)(uintptr_t)pages); }

CUresult cuMemAddressReserve(CUdeviceptr *p, size_t size, size_t alignment, CUdeviceptr near, unsigned long long flags) {
    CALL;
    *p = (CUdeviceptr)aligned_alloc(256, size), live++;
    return 0;
}
CUresult cuMemAddressFree(CUdeviceptr p, size_t size) { CALL; return *find(p) ? INVALID_VALUE : destroy((void *)p); }

CUresult cuMemMap(CUdeviceptr p, size_t size, size_t offset, CUmemGenericAllocationHandle pages, unsigned long long flags) {
    CALL_IN_CONTEXT;
    in_use[DEVICE_MEMORY] += size;
    struct block *b = make(sizeof *b);
    *b = (struct block){blocks, memset((void *)p, 0xcd, size), size, DEVICE_MEMORY, current - contexts};
    blocks = b;
    return 0;
}

CUresult cuMemSetAccess(CUdeviceptr p, size_t size, const CUmemAccessDesc *access, size_t count) {
    CALL_IN_CONTEXT;
    return allocated(p, size) && access->location.id == current - contexts && access->flags == 3 ? 0 : INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr p, size_t size) {
    CALL;
    struct block **link = find(p), *b = *link;
    if (!b || b->start != (char *)p || b->size != size) return INVALID_VALUE;
    check_memory_unused(b->start, size);
    in_use[DEVICE_MEMORY] -= size;
    *link = b->next;
    return destroy(b);
}
