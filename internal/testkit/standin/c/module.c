// Modules and kernels. A module has every kernel it is asked for. A kernel named
// clustered has a cluster size, and graphs refuse to be updated to one named tally2
// if the module's text says "tally2 is picky".

struct CUfunc_st { CUfunction next; CUmodule module; const struct behaviour *does; char name[64]; int max_dynamic_shared, non_portable; };
struct CUmod_st { CUfunction functions; int picky, graph_nodes; uint32_t counter[4]; struct block variable; };

static int named(CUfunction f, const char *name) { return !strcmp(f->name, name); }

static int number_in_name(CUfunction f) { return atoi(f->name + strcspn(f->name, "0123456789")); }

static CUfunction function(CUmodule m, const char *name) {
    CUfunction f = m->functions;
    while (f && !named(f, name)) f = f->next;
    if (f) return f;
    f = calloc(1, sizeof *f);
    *f = (struct CUfunc_st){.next = m->functions, .module = m, .does = behaviour_of(name), .max_dynamic_shared = 47 << 10};
    strncpy(f->name, name, sizeof f->name - 1);
    return m->functions = f;
}

CUresult cuModuleLoadDataEx(CUmodule *m, const void *image, unsigned n, CUjit_option *options, void **values) {
    CALL_IN_CONTEXT;
    if (strstr(image, ".version 99.")) return 222;
    if (strstr(image, "bogus")) {
        if (n == 2 && options[0] == 5 && options[1] == 6) strncpy(values[0], "ptxas error: unknown instruction bogus", (size_t)values[1]);
        return 218;
    }
    if (strstr(image, "__cudaCDP2")) return 218; // the device runtime has not been linked in
    *m = make(sizeof **m);
    (*m)->variable = (struct block){blocks, (char *)(*m)->counter, sizeof (*m)->counter, DEVICE_MEMORY, current - contexts, .variable = 1};
    blocks = &(*m)->variable;
    (*m)->picky = strstr(image, "tally2 is picky") != NULL;
    return 0;
}

// Stricter than the driver: no graph may still refer to the module.
CUresult cuModuleUnload(CUmodule m) {
    CALL_IN_CONTEXT;
    if (m->graph_nodes) return INVALID_HANDLE;
    check_module_unused(m), check_memory_unused(m->counter, sizeof m->counter);
    struct block **link = find((CUdeviceptr)m->counter);
    if (*link) *link = m->variable.next;
    for (CUfunction f = m->functions, next; f; f = next) next = f->next, free(f);
    return destroy(m);
}

CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) { CALL_IN_CONTEXT; *f = function(m, name); return 0; }

CUresult cuModuleGetGlobal_v2(CUdeviceptr *p, size_t *size, CUmodule m, const char *name) {
    CALL_IN_CONTEXT;
    *p = (CUdeviceptr)m->counter, *size = sizeof m->counter;
    return strcmp(name, "counter") && strcmp(name, "ended") ? NOT_FOUND : 0;
}

CUresult cuFuncGetAttribute(int *v, CUfunction_attribute attr, CUfunction f) {
    CALL_IN_CONTEXT;
    switch ((int)attr) {
    case 0: *v = 512; return 0;
    case 1: *v = 1 << 10; return 0;
    case 3: *v = named(f, "big_frame") ? 4096 : 0; return 0;
    case 4: *v = 32; return 0;
    case 8: *v = f->max_dynamic_shared; return 0;
    case 10: case 12: case 13: *v = named(f, "clustered"); return 0;
    case 11: *v = named(f, "clustered") ? 2 : 0; return 0;
    }
    return INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute attr, int v) {
    CALL_IN_CONTEXT;
    if (attr == 14) return f->non_portable = v, 0;
    if (attr != 8 || v > 226 << 10) return INVALID_VALUE;
    f->max_dynamic_shared = v;
    return 0;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction f, CUoccupancyB2DSize fn, size_t shared, int limit) {
    CALL_IN_CONTEXT;
    *blocks = shared ? 132 : 264, *threads = 512;
    return 0;
}

#ifndef REAL_HEADER
typedef int CUjitInputType;
typedef struct CUlinkState_st *CUlinkState;
#endif

// Linking needs code and a library, and fails if the code calls a function named absent.
struct CUlinkState_st { char *log; int has_code, has_library, unresolved; };

CUresult cuLinkCreate_v2(unsigned n, CUjit_option *options, void **values, CUlinkState *s) {
    CALL_IN_CONTEXT;
    if (n != 2 || options[0] != 5) return INVALID_VALUE;
    *s = make(sizeof **s);
    (*s)->log = values[0];
    return 0;
}

CUresult cuLinkAddData_v2(CUlinkState s, CUjitInputType type, void *data, size_t size, const char *name,
                          unsigned n, CUjit_option *options, void **values) {
    CALL_IN_CONTEXT;
    const char *code = data;
    if ((int)type != (code[0] == 0x7f ? 0 : code[0] == 0x50 ? 2 : 1) || (type == 1 && code[size - 1])) return INVALID_VALUE;
    s->has_code = 1, s->unresolved = strstr(code, "absent") != NULL;
    return 0;
}

CUresult cuLinkAddFile_v2(CUlinkState s, CUjitInputType type, const char *path, unsigned n, CUjit_option *options, void **values) {
    CALL_IN_CONTEXT;
    s->has_library = type == 4 && strstr(path, "libcudadevrt.a");
    return 0;
}

CUresult cuLinkComplete(CUlinkState s, void **cubin, size_t *size) {
    CALL_IN_CONTEXT;
    if (s->unresolved || !s->has_code || !s->has_library) return strcpy(s->log, "Undefined reference to 'absent'"), 999;
    *cubin = "linked", *size = sizeof "linked";
    return 0;
}

CUresult cuLinkDestroy(CUlinkState s) { CALL_IN_CONTEXT; return destroy(s); }

#ifndef CUDA_12_0
// Listing finds saxpy alone.
CUresult cuModuleGetFunctionCount(unsigned *n, CUmodule m) { CALL_IN_CONTEXT; *n = 1; return 0; }
CUresult cuModuleEnumerateFunctions(CUfunction *fs, unsigned n, CUmodule m) { CALL_IN_CONTEXT; fs[0] = function(m, "saxpy"); return 0; }
CUresult cuFuncGetName(const char **name, CUfunction f) { CALL_IN_CONTEXT; *name = f->name; return 0; }
CUresult cuFuncLoad(CUfunction f) { CALL_IN_CONTEXT; return 0; }

CUresult cuFuncGetParamInfo(CUfunction f, size_t i, size_t *offset, size_t *size) {
    CALL_IN_CONTEXT;
    if (i > 3) return INVALID_VALUE;
    *offset = 8 * i, *size = i == 0 || i == 3 ? 4 : 8;
    return 0;
}
#endif
