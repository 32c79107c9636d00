// Commands, the memory that each touches, and imitations of the kernels that tests launch.

// The argument of the provider's move kernels.
struct moves { uint64_t *counter, seq, ended; struct { char *to, *from; uint64_t size; } of[]; };

// A command with no behaviour only marks a place in a stream.
typedef struct command {
    const struct behaviour *does;
    CUfunction func; // of a kernel
    uint64_t args[5];
    struct moves *moves; // owned; there are rows of them
    CUdeviceptr dst, src;
    size_t unit, width, pitch, rows; // width is in units
    int cooperative, cluster;
} command;

enum use { READ, WRITE, ATOMIC };
struct access { uint64_t start, size; enum use use; };

struct behaviour {
    const char *name;
    // A letter for each parameter. 4 and 8 are plain values of that size, n is a count of words, and t is
    // how many nanoseconds the kernel lasts. r and w point to n words that are read or written, and a
    // points to a 64-bit word that is used atomically.
    const char *params;
    // run has the command's whole effect, at the moment when the command ends.
    void (*run)(const command *);
    // poll, if set, does what it can, and reports whether the kernel may end before its time is up.
    int (*poll)(const command *);
};

#define WORDS(i) ((uint32_t *)c->args[i])
#define SIGNAL(i) ((uint64_t *)c->args[i])
#define EACH_WORD for (int32_t i = 0; i < (int32_t)c->args[3]; i++)

static uint64_t load(uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static void store(uint64_t *word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }

static void idle(const command *c) {}
static void tally(const command *c) { *SIGNAL(0) += c->args[1]; }
static void tally2(const command *c) { *SIGNAL(0) += 2 * c->args[1]; }
static void affine(const command *c) { EACH_WORD WORDS(0)[i] = WORDS(0)[i] * c->args[1] + c->args[2]; }
static void mix(const command *c) { EACH_WORD WORDS(0)[i] = WORDS(0)[i] * 31 + WORDS(1)[i] + c->args[2]; }
static void bump(const command *c) { for (int i = 0; i < 4; i++) ((uint32_t *)c->dst)[i] += c->args[0]; }
static void write_word(const command *c) { store(SIGNAL(0), c->args[1]); }
static int gate(const command *c) { return load(SIGNAL(0)) != 0; }

static int number_in_name(CUfunction f);

// Adds 1, and the number that ends the kernel's name.
static void scale(const command *c) {
    uint32_t add = 1 + number_in_name(c->func);
    EACH_WORD WORDS(1)[i] = WORDS(0)[i] * c->args[2] + add;
}

static int march(const command *c) {
    uint64_t steps = c->args[2], allowed = SIGNAL(0) ? load(SIGNAL(0)) : steps;
    if (SIGNAL(1) && allowed > 0 && steps > 0) store(SIGNAL(1), allowed < steps ? allowed : steps);
    return allowed >= steps;
}

static void report_launch(const command *c) {
    WORDS(0)[0] += c->cooperative, WORDS(0)[1] += c->cluster ?: 1, WORDS(0)[2] += c->args[1];
}

// Last first, as a GPU does the moves in no order.
static void move(const command *c) {
    for (size_t i = c->rows; i--;) {
        typeof(c->moves->of[0]) m = c->moves->of[i];
        if (m.from) memcpy(m.to, m.from, m.size);
        else memset(m.to, 0, m.size);
    }
    if (c->moves->counter) store(c->moves->counter, c->moves->seq);
}

static void copy(const command *c) { memcpy((void *)c->dst, (void *)c->src, c->width); }

static void fill(const command *c) {
    for (size_t row = 0; row < c->rows; row++) {
        char *to = (char *)c->dst + row * c->pitch;
        if (c->unit == 1) memset(to, c->args[0], c->width);
        else for (size_t i = 0; i < c->width; i++) memcpy(to + i * c->unit, &c->args[0], c->unit);
    }
}

static const struct behaviour
    copying = {"a copy", "", copy}, filling = {"a memset", "", fill}, writing = {"a value write", "a8", write_word},
    calling_host = {"a host function", "88"}, // args are the function and its data
    moving = {"move", "", move},
    // A number that ends such a kernel's name is the cluster size that it was compiled for.
    reporting = {"launched_as", "84", report_launch},
    bumping = {"bump", "4", bump}, // dst is its module's variable
    unknown = {"a kernel", "", idle},
    kernels[] = {
        {"delay", "t", idle},
        {"tally", "a8", tally},
        {"tally2", "a8", tally2},
        {"affine", "w44n", affine},
        {"slow_affine", "w44nt", affine},
        {"mix", "wr4n", mix},
        {"scale", "rw4n", scale},
        {"slow_scale", "rw4nt", scale},
        {"gate", "at", idle, gate},
        {"march", "aa8t", idle, march},
        {"signal_end", "a8", write_word},
    };

static const struct behaviour *behaviour_of(const char *name) {
    if (!strncmp(name, "slow_scale_", 11)) name = "slow_scale";
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(name, kernels[i].name)) return &kernels[i];
    if (!strcmp(name, bumping.name)) return &bumping;
    if (!strncmp(name, moving.name, strlen(moving.name))) return &moving;
    return strncmp(name, reporting.name, strlen(reporting.name)) ? &unknown : &reporting;
}

// The argument for the parameter with that letter, or 0.
static uint64_t argument(const command *c, char letter) {
    const char *at = c->does ? strchr(c->does->params, letter) : NULL;
    return at ? c->args[at - c->does->params] : 0;
}

static size_t most_accesses(const command *c) { return 2 * c->rows + 5; }

// Lists the memory that c touches, and returns the list's length.
static size_t list_accesses(const command *c, struct access *list) {
    size_t count = 0;
#define TOUCH(start, size, use) if ((start) && (size)) list[count++] = (struct access){(uint64_t)(start), size, use}
    for (size_t i = 0; c->does && c->does->params[i]; i++) {
        char letter = c->does->params[i];
        if (letter == 'a') { TOUCH(c->args[i], 8, ATOMIC); }
        if (letter == 'r' || letter == 'w') { TOUCH(c->args[i], 4 * argument(c, 'n'), letter == 'r' ? READ : WRITE); }
    }
    for (size_t i = 0; i < c->rows; i++) {
        if (c->moves) {
            TOUCH(c->moves->of[i].from, c->moves->of[i].size, READ);
            TOUCH(c->moves->of[i].to, c->moves->of[i].size, WRITE);
        } else {
            TOUCH(c->src, c->width, READ);
            TOUCH(c->dst + i * c->pitch, c->width * c->unit, WRITE);
        }
    }
    if (c->moves) { TOUCH(c->moves->counter, 8, ATOMIC); }
#undef TOUCH
    return count;
}

static struct moves *copy_moves(const void *moves, size_t count) {
    size_t size = sizeof(struct moves) + count * sizeof((struct moves *)0)->of[0];
    return memcpy(malloc(size), moves, size);
}

static command duplicate(command c) {
    if (c.moves) c.moves = copy_moves(c.moves, c.rows);
    return c;
}
