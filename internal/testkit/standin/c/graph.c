// Graphs, built by hand or by capture. Nodes that do not depend on one another run in any order.

// A node's dependencies have lower indices than its own.
struct CUgraphNode_st { command command; int index, dep_count, deps[]; };
struct CUgraph_st { int count; CUgraphNode *nodes; };
struct CUgraphExec_st {
    struct CUgraph_st copy;
    task *running;
    int changed;          // since the last launch
    CUstream uploaded_on; // since the last change, or null
    unsigned long plain_launches_at_upload;
};

static void count_use(const command *c, int by) { if (c->func) c->func->module->graph_nodes += by; }

// The node takes over c's moves.
static CUgraphNode new_node(CUgraph g, command c, size_t dep_count) {
    CUgraphNode node = malloc(sizeof *node + dep_count * sizeof *node->deps);
    node->command = c, node->index = g->count++, node->dep_count = dep_count;
    g->nodes = realloc(g->nodes, g->count * sizeof *g->nodes);
    count_use(&c, 1);
    return g->nodes[node->index] = node;
}

static CUgraphNode append_node(CUgraph g, command c, const CUgraphNode *deps, size_t dep_count) {
    CUgraphNode node = new_node(g, c, dep_count);
    for (size_t i = 0; i < dep_count; i++) node->deps[i] = deps[i]->index;
    return node;
}

static void drop(command *c) { count_use(c, -1), free(c->moves); }

static void drop_nodes(CUgraph g) {
    for (int i = 0; i < g->count; i++) drop(&g->nodes[i]->command), free(g->nodes[i]);
    free(g->nodes);
}

CUresult cuStreamBeginCapture_v2(CUstream s, CUstreamCaptureMode mode) {
    CALL_IN_CONTEXT;
    if (mode != 2) return INVALID_VALUE; // any other would restrict threads
    s->capture = make(sizeof *s->capture), s->last = NULL;
    return 0;
}

CUresult cuStreamEndCapture(CUstream s, CUgraph *g) {
    CALL_IN_CONTEXT;
    if (!s->capture) return INVALID_VALUE;
    *g = s->capture, s->capture = NULL;
    return 0;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream s, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *g,
                                   const CUgraphNode **deps, size_t *n) {
    CALL_IN_CONTEXT;
    *status = s->capture != NULL, *deps = &s->last, *n = s->last != NULL;
    return 0;
}

CUresult cuGraphCreate(CUgraph *g, unsigned flags) { CALL; *g = make(sizeof **g); return 0; }
CUresult cuGraphDestroy(CUgraph g) { CALL; drop_nodes(g); return destroy(g); }
CUresult cuGraphGetNodes(CUgraph g, CUgraphNode *nodes, size_t *n) { CALL; *n = g->count; return 0; }

// Like the driver, it refuses a dependency that is named twice or is another graph's.
static CUresult add_node(CUgraphNode *node, CUgraph g, const CUgraphNode *deps, size_t n, command c) {
    for (size_t i = 0; i < n; i++) {
        int valid = deps[i] && deps[i]->index < g->count && g->nodes[deps[i]->index] == deps[i];
        for (size_t j = 0; j < i; j++) valid &= deps[j] != deps[i];
        if (!valid) return free(c.moves), INVALID_VALUE;
    }
    *node = append_node(g, c, deps, n);
    return 0;
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph g, const CUgraphNode *deps, size_t n, const CUDA_KERNEL_NODE_PARAMS *p) {
    CALL_IN_CONTEXT;
    command c;
    return kernel(&c, p) ?: add_node(node, g, deps, n, c);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *e, CUgraph g, unsigned long long flags) {
    CALL_IN_CONTEXT;
    *e = make(sizeof **e);
    for (int i = 0; i < g->count; i++) {
        CUgraphNode from = g->nodes[i], to = new_node(&(*e)->copy, duplicate(from->command), from->dep_count);
        memcpy(to->deps, from->deps, from->dep_count * sizeof *from->deps);
    }
    return 0;
}

CUresult cuGraphExecDestroy(CUgraphExec e) { CALL; refer(&e->running, OF_OBJECT, NULL), drop_nodes(&e->copy); return destroy(e); }

CUresult cuGraphUpload(CUgraphExec e, CUstream s) {
    CALL_IN_CONTEXT;
    if ((s = resolve(s))->capture) return INVALID_VALUE;
    e->uploaded_on = s, e->plain_launches_at_upload = s->plain_launches;
    return 0;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec e, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *p) {
    CALL_IN_CONTEXT;
    command c, *old = &e->copy.nodes[node->index]->command;
    if (!old->func || kernel(&c, p) || (c.func->module->picky && named(c.func, "tally2"))) return INVALID_VALUE;
    drop(old), count_use(&c, 1);
    c.cooperative = old->cooperative, c.cluster = old->cluster;
    *old = c, e->changed = 1, e->uploaded_on = NULL;
    return 0;
}

static int is_chain(CUgraph g) {
    for (int i = 1; i < g->count; i++)
        if (g->nodes[i]->dep_count != 1 || g->nodes[i]->deps[0] != i - 1) return 0;
    return 1;
}

// Launches of one executable never overlap. Now and then a GPU runs a changed node of a graph with branches
// with its old arguments, unless an upload and then a plain kernel came first. Here that is always a fault.
CUresult cuGraphLaunch(CUgraphExec e, CUstream s) {
    CALL_IN_CONTEXT;
    s = resolve(s);
    if (e->changed && !is_chain(&e->copy) && (e->uploaded_on != s || e->plain_launches_at_upload == s->plain_launches))
        fault("a changed graph with branches is launched with no upload and plain kernel before it");
    e->changed = 0;
    task *start = append_task(s, (command){0}, e->running), *tasks[e->copy.count + 1];
    for (int i = 0; i < e->copy.count; i++) {
        CUgraphNode node = e->copy.nodes[i];
        tasks[i] = new_task(duplicate(node->command));
        if (node->dep_count == 0) follow(tasks[i], start);
        for (int j = 0; j < node->dep_count; j++) follow(tasks[i], tasks[node->deps[j]]);
        unblock(tasks[i]);
    }
    task *finish = new_task((command){0});
    follow(finish, start);
    for (int i = 0; i < e->copy.count; i++)
        if (tasks[i]->follower_count == 0) follow(finish, tasks[i]);
    refer(&s->tail, OF_STREAM, finish), refer(&e->running, OF_OBJECT, finish);
    unblock(finish);
    return advance();
}
