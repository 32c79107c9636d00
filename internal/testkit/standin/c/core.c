// Call counts, injected failures, devices and contexts.

#ifndef MPS
#define MPS 0
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record { char name[48]; int calls, code, skip, times, slow; } records[128];
static int live, refs[2];
static struct CUctx_st { int unused; } contexts[2];
static __thread CUcontext current;

static int hold(void) { return pthread_mutex_lock(&lock); }
static void release(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(release))) int held = hold()

static struct record *record(const char *name) {
    struct record *r = records;
    while (r->name[0] && strcmp(r->name, name)) r++;
    if (!r->name[0]) strcpy(r->name, name);
    return r;
}

static uint64_t random_state;

// The generator is SplitMix64. It needs the lock.
static uint64_t random_below(uint64_t n) {
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % n;
}

static int one_in(uint64_t n) { return random_below(n) == 0; }

// Up to limit, and about as likely to be of one magnitude as another.
static uint64_t moment(uint64_t limit) { return random_below((limit >> random_below(8)) + 1); }

// A concurrent driver now and then keeps its caller waiting, before a call takes effect or after. A function
// has spells in which it does so often.
static void dawdle(struct record *r) {
    if (!CONCURRENT) return;
    if (one_in(r->slow ? 16 : 512)) r->slow = !r->slow;
    if (!r->slow || !one_in(4)) return;
    struct timespec length = {0, moment(1000000)};
    pthread_mutex_unlock(&lock), nanosleep(&length, NULL), pthread_mutex_lock(&lock);
}

// cached is the function's own pointer to its record.
static struct record *enter(struct record **cached, const char *name) {
    hold();
    dawdle(*cached = *cached ?: record(name));
    return *cached;
}

static void leave(struct record **r) { dawdle(*r), release(NULL); }

// Opens each function that needs no context. The lock is held until it returns.
#define CALL                                                                       \
    static struct record *cached;                                                  \
    __attribute__((cleanup(leave))) struct record *rec = enter(&cached, __func__); \
    rec->calls++;                                                                  \
    if (rec->skip > 0) rec->skip--;                                                \
    else if (rec->times > 0) return rec->times--, rec->code

static int faulted;
static char fault_text[256];

#define CALL_IN_CONTEXT CALL; if (!current || faulted) return current ? ILLEGAL_ADDRESS : INVALID_CONTEXT

// Later files define these.
static int allocated(CUdeviceptr addr, size_t size);
static void check_memory_unused(const void *start, size_t size);
static void check_module_unused(CUmodule m);

static void *make(size_t size) { return live++, calloc(1, size); }
static CUresult destroy(void *object) { return live--, free(object), 0; }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
void standin_fail(const char *name, int code, int skip, int times) {
    LOCKED;
    struct record *r = record(name);
    r->code = code, r->skip = skip, r->times = times;
}
int standin_calls(const char *name) { LOCKED; return record(name)->calls; }
int standin_live(void) { LOCKED; return live; }
int standin_refs(int device) { LOCKED; return refs[device]; }
void standin_seed(uint64_t seed) { LOCKED; random_state = seed; }
const char *standin_fault(void) { LOCKED; return fault_text; }
#pragma GCC diagnostic pop

CUresult cuInit(unsigned flags) { CALL; return INIT_RESULT; }
CUresult cuDriverGetVersion(int *v) { CALL; *v = VERSION; return 0; }
CUresult cuDeviceGetCount(int *n) { CALL; *n = DEVICES; return 0; }
CUresult cuDeviceGet(CUdevice *d, int ordinal) { CALL; *d = ordinal; return 0; }
CUresult cuDeviceGetName(char *name, int len, CUdevice d) { CALL; strncpy(name, "Stand-in", len); return 0; }
CUresult cuDeviceGetUuid_v2(CUuuid *u, CUdevice d) { CALL; memset(u->bytes, 0xa0 + d, 16); return 0; }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice d) { CALL; *bytes = 8ull << 30; return 0; }

CUresult cuDeviceGetAttribute(int *v, CUdevice_attribute attr, CUdevice d) {
    CALL;
    static const int values[256] = {
        [2] = 1024, 1024, 64, INT32_MAX, 65535, 65535, [16] = 132, [41] = 1, [75] = 9, [95] = 1,
        [81] = 228 << 10, [82] = 64 << 10, [97] = 227 << 10, [102] = MAPPING, [115] = POOLS, [133] = MPS,
    };
    *v = values[attr];
    return 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) { CALL; refs[d]++; *c = &contexts[d]; return 0; }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice d) { CALL; refs[d]--; return 0; }
CUresult cuCtxGetCurrent(CUcontext *c) { CALL; *c = current; return 0; }
CUresult cuCtxSetCurrent(CUcontext c) { CALL; current = c; return 0; }
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { CALL_IN_CONTEXT; *least = 0, *greatest = -5; return 0; }

static __thread CUstreamCaptureMode capture_mode;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CALL;
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode, *mode = before;
    return 0;
}
