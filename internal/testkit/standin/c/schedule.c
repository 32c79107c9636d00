// The device: it runs commands in any order that streams, events and graphs allow.
//
// A task is a command that has been enqueued. It begins when the tasks that it follows have ended, and has
// its whole effect when it ends. Of the tasks that are due, a random one ends first. Unless CONCURRENT is set,
// tasks take no time, and all have ended when the call that enqueued them returns.
//
// If a task begins while an earlier one that conflicts with it has not ended, nothing orders the two. The
// device then faults, whether or not the data would have shown it. So it does if memory or a module is freed
// while a task needs it.

typedef struct task {
    command command;
    struct task *older, *newer; // among those that have not ended
    int blockers, follower_count, follower_room;
    struct task **followers;
    // The stream's pointer to this task, and an event's or a graph's. The task clears them when it ends.
    struct task **referrers[2];
    uint64_t *end_time; // an event's
    uint64_t due, limit;
    size_t access_count;
    struct access accesses[];
} task;

enum { OF_STREAM, OF_OBJECT };
enum { POLL_NS = 20000 };

static task *oldest, *newest, **begun;
static int begun_count, begun_room;
static pthread_cond_t task_begun, task_ended = PTHREAD_COND_INITIALIZER;

static uint64_t now_ns(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

static void push(task ***list, int *count, int *room, task *t) {
    if (*count == *room) *list = realloc(*list, (*room = 2 * *room + 2) * sizeof **list);
    (*list)[(*count)++] = t;
}

static const char *name_of(const task *t) { return t->command.func ? t->command.func->name : t->command.does->name; }

// Stops the device for good, as an illegal address stops a GPU.
static __attribute__((format(printf, 1, 2))) void fault(const char *format, ...) {
    if (faulted) return;
    va_list args;
    va_start(args, format);
    vsnprintf(fault_text, sizeof fault_text, format, args);
    va_end(args);
    fprintf(stderr, "stand-in driver: %s\n", fault_text);
    faulted = 1;
    pthread_cond_broadcast(&task_ended);
}

static const struct access *conflict(const task *t, struct access a) {
    for (const struct access *b = t->accesses; b < t->accesses + t->access_count; b++)
        if (a.start < b->start + b->size && b->start < a.start + a.size && (a.use == WRITE || a.use != b->use)) return b;
    return NULL;
}

static void check_order(const task *t) {
    static const char *const verbs[] = {"reads", "writes", "updates"};
    for (const task *earlier = oldest; earlier != t && t->access_count; earlier = earlier->newer)
        for (const struct access *a = t->accesses, *b; a < t->accesses + t->access_count; a++)
            if ((b = conflict(earlier, *a)))
                return fault("%s %s %" PRIu64 " bytes at %#" PRIx64 ", and is not ordered after %s, which %s %" PRIu64 " at %#" PRIx64,
                             name_of(t), verbs[a->use], a->size, a->start, name_of(earlier), verbs[b->use], b->size, b->start);
}

static void check_memory_unused(const void *start, size_t size) {
    for (const task *t = oldest; t && !faulted; t = t->newer)
        if (conflict(t, (struct access){(uint64_t)start, size, WRITE})) fault("%zu bytes at %p are freed before %s has ended", size, start, name_of(t));
}

static void check_module_unused(CUmodule m) {
    for (const task *t = oldest; t && !faulted; t = t->newer)
        if (t->command.func && t->command.func->module == m) fault("a module is unloaded before %s has ended", name_of(t));
}

// Most commands take no extra time, and a few take long enough for the host to do much meanwhile.
static uint64_t lag(void) { return one_in(512) ? moment(2000000) : one_in(4) ? moment(64000) : 0; }

static void begin(task *t) {
    if (!faulted) check_order(t);
    if (CONCURRENT && t->command.does) {
        uint64_t start = now_ns() + lag(), length = argument(&t->command, 't');
        t->limit = length < UINT64_MAX - start ? start + length : UINT64_MAX;
        t->due = t->command.does->poll ? start : t->limit;
    }
    push(&begun, &begun_count, &begun_room, t);
}

// A new task cannot begin until it is given to unblock. It takes over c's moves.
static task *new_task(command c) {
    task *t = malloc(sizeof *t + most_accesses(&c) * sizeof *t->accesses);
    *t = (task){.command = c, .older = newest, .blockers = 1};
    t->access_count = list_accesses(&c, t->accesses);
    for (const struct access *a = t->accesses; CONCURRENT && a < t->accesses + t->access_count; a++)
        if (!allocated(a->start, a->size)) fault("%s uses %" PRIu64 " bytes at %#" PRIx64 ", which are not allocated", name_of(t), a->size, a->start);
    *(newest ? &newest->newer : &oldest) = t;
    return newest = t;
}

// earlier is null if it has ended.
static void follow(task *t, task *earlier) {
    if (earlier) t->blockers++, push(&earlier->followers, &earlier->follower_count, &earlier->follower_room, t);
}

static void unblock(task *t) { if (--t->blockers == 0) begin(t); }

// Points *referrer to t until t ends. t may be null.
static void refer(task **referrer, int whose, task *t) {
    if (*referrer) (*referrer)->referrers[whose] = NULL;
    if (*referrer && whose == OF_OBJECT) (*referrer)->end_time = NULL;
    if ((*referrer = t)) t->referrers[whose] = referrer;
}

static void end(task *t) {
    *(t->older ? &t->older->newer : &oldest) = t->newer;
    *(t->newer ? &t->newer->older : &newest) = t->older;
    if (t->end_time) *t->end_time = now_ns();
    for (int i = 0; i < 2; i++)
        if (t->referrers[i]) *t->referrers[i] = NULL, pthread_cond_broadcast(&task_ended);
    for (int i = 0; i < t->follower_count; i++) unblock(t->followers[i]);
    free(t->command.moves), free(t->followers), free(t);
}

// Takes a random task that is due out of begun. If there is none, it sets *next to when there will be.
static task *take_due(int with_host_functions, uint64_t *next) {
    uint64_t now = CONCURRENT ? now_ns() : 0;
    int chosen = -1, seen = 0;
    *next = UINT64_MAX;
    for (int i = 0; i < begun_count && !faulted; i++) {
        if (begun[i]->command.does == &calling_host && !with_host_functions) continue;
        if (begun[i]->due > now) *next = begun[i]->due < *next ? begun[i]->due : *next;
        else if (one_in(++seen)) chosen = i;
    }
    if (chosen < 0) return NULL;
    task *t = begun[chosen];
    begun[chosen] = begun[--begun_count];
    return t;
}

static void step(task *t) {
    const command *c = &t->command;
    if (c->does == &calling_host) {
        pthread_mutex_unlock(&lock);
        ((CUhostFn)c->args[0])((void *)c->args[1]);
        pthread_mutex_lock(&lock);
    } else if (c->does && c->does->poll && !c->does->poll(c) && now_ns() < t->limit) {
        t->due = now_ns() + POLL_NS;
        return push(&begun, &begun_count, &begun_room, t);
    } else if (c->does) {
        c->does->run(c);
    }
    end(t);
}

// Like the driver's, this thread is one that Go has never seen.
static void *device_thread(void *unused) {
    prctl(PR_SET_TIMERSLACK, 1000);
    pthread_mutex_lock(&lock);
    for (uint64_t next;;) {
        task *t = take_due(1, &next);
        if (t) step(t);
        else if (next == UINT64_MAX) pthread_cond_wait(&task_begun, &lock);
        else pthread_cond_timedwait(&task_begun, &lock, &(struct timespec){next / 1000000000, next % 1000000000});
    }
    return NULL;
}

static void start_device_thread(void) {
    pthread_condattr_t monotonic;
    pthread_t thread;
    pthread_condattr_init(&monotonic), pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    if (pthread_cond_init(&task_begun, &monotonic) || pthread_create(&thread, NULL, device_thread, NULL)) abort();
}

// Ends each call that enqueues. Even a concurrent device may finish a command before the call returns.
static CUresult advance(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint64_t next;
    if (!CONCURRENT || one_in(2))
        for (task *t; (t = take_due(0, &next));) step(t);
    if (CONCURRENT && begun_count) pthread_once(&once, start_device_thread), pthread_cond_signal(&task_begun);
    return 0;
}

static CUresult await(task **referrer) {
    while (*referrer && !faulted) pthread_cond_wait(&task_ended, &lock);
    return faulted ? ILLEGAL_ADDRESS : 0;
}
