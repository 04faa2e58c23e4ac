// Puts the kernels into one llama.cpp context, through its evaluation callback.
//
// Before it computes a graph, ggml asks that callback whether it wants to see each node's result.
// The hook always says no, so the graph runs whole on ggml's threads, but first it turns the nodes
// that it covers into custom operations. A graph that is reused keeps them.
#include <stdlib.h>
#include <string.h>

#include "barrier.h"
#include "store.h"

enum { SPINS = 1 << 22, SPINS_WHEN_CROWDED = 1 << 14 }; // About 1.5 ms, and 5 microseconds.

// What the hook has seen in the graphs. Python reads it as the first member of Hook.
typedef struct {
    uint64_t own_formats, stock_formats; // One bit per ggml type of a matmul's weights.
    bool own_attention, stock_attention, experts;
    bool out_of_memory;  // A node was left to the stock kernels, which round differently.
    bool cache_is_empty; // Python clears it after the first graph.
    bool is_crowded;     // Python sets it while other work runs on our cores.
} Status;

typedef struct {
    Status status;
    const Kernels *kernels;
    Store *store;
    int threads;
    void *scratch;
    size_t scratch_bytes;
    Barrier barrier; // ggml does not give custom operations its own.
} Hook;

// The parameters of a node that the hook has taken.
typedef struct {
    CustomParams custom;
    AttentionParams attention;
} Params;

_Static_assert(sizeof(Params) <= sizeof((Tensor *)0)->op_params, "the parameters must fit a node");

static int row_count(const Tensor *tensor) {
    return (int)(tensor->ne[1] * tensor->ne[2] * tensor->ne[3]);
}

static void run_matmul(Tensor *node, int index, int threads, void *argument) {
    Hook *hook = argument;
    const Tensor *input = node->src[1];
    Matmul matmul = {
        .weights = node->src[0]->extra,
        .rows = row_count(input),
        .input = input->data,
        .input_stride = input->nb[1] / sizeof(float),
        .rounded = hook->scratch,
        .output = node->data,
    };
    hook->kernels->round_inputs(&matmul, (Thread){index, threads});
    wait_for_all(&hook->barrier, threads, hook->status.is_crowded ? SPINS_WHEN_CROWDED : SPINS);
    hook->kernels->multiply(&matmul, (Thread){index, threads});
}

static void run_lookup(Tensor *node, int index, int threads, void *argument) {
    (void)argument;
    const int32_t *tokens = node->src[1]->data;
    Range rows = share_of(row_count(node), (Thread){index, threads});
    for (int row = rows.first; row < rows.end; row++)
        unpack_row(node->src[0]->extra, tokens[row], (float *)node->data + row * node->ne[0]);
}

static Heads heads_of(const Tensor *tensor) {
    return (Heads){tensor->data, tensor->nb[1] / tensor->nb[0], tensor->nb[2] / tensor->nb[0]};
}

static Attention attention_of(const Tensor *node, AttentionParams params) {
    const Tensor *queries = node->src[0], *keys = node->src[1], *values = node->src[2];
    return (Attention){
        .tokens = (int)queries->ne[1],
        .cells = (int)keys->ne[1],
        .heads = (int)queries->ne[2],
        .kv_heads = (int)keys->ne[2],
        .key_size = (int)keys->ne[0],
        .value_size = (int)values->ne[0],
        .queries = heads_of(queries),
        .keys = heads_of(keys),
        .values = heads_of(values),
        .mask = node->src[3]->data,
        .scale = params.scale,
        .softcap = params.softcap,
        .max_bias = params.max_bias,
        .sinks = node->src[4] ? node->src[4]->data : NULL,
        .output = node->data,
    };
}

static void run_attention(Tensor *node, int index, int threads, void *argument) {
    Hook *hook = argument;
    Params params;
    memcpy(&params, node->op_params, sizeof params);
    Attention attention = attention_of(node, params.attention);
    char *scratch = (char *)hook->scratch + index * hook->kernels->attention_scratch(&attention);
    hook->kernels->attend(&attention, (Thread){index, threads}, scratch);
}

// The scratch memory never shrinks, so it still serves the nodes that were taken earlier.
static bool reserve_scratch(Hook *hook, size_t bytes) {
    if (bytes <= hook->scratch_bytes) return true;
    bytes = (bytes / CACHE_LINE + 1) * CACHE_LINE;
    void *larger = aligned_alloc(CACHE_LINE, bytes);
    if (!larger) return false;
    free(hook->scratch);
    hook->scratch = larger;
    hook->scratch_bytes = bytes;
    return true;
}

static void take(Hook *hook, Tensor *node, CustomOp *function, AttentionParams attention) {
    Params params = {{function, ON_EVERY_THREAD, hook}, attention};
    memcpy(node->op_params, &params, sizeof params);
    node->op = OP_CUSTOM;
}

static bool has_even_rows(const Tensor *tensor) {
    return (tensor->ne[2] == 1 || tensor->nb[2] == tensor->nb[1] * tensor->ne[1]) &&
           tensor->ne[3] == 1;
}

static void visit_matmul(Hook *hook, Tensor *node) {
    Tensor *weights = node->src[0], *input = node->src[1];
    uint64_t format = (uint64_t)1 << weights->type;
    size_t blocks = (size_t)row_count(input) * input->ne[0] / BLOCK;
    if (!hook->kernels->multiply || !can_pack(hook->store, weights) || input->type != TYPE_F32 ||
        !has_even_rows(input)) {
        hook->status.stock_formats |= format;
    } else if (ensure_packed(hook->store, weights) &&
               reserve_scratch(hook, blocks * sizeof(InputBlock))) {
        hook->status.own_formats |= format;
        take(hook, node, run_matmul, (AttentionParams){0});
    } else {
        hook->status.out_of_memory = true;
    }
}

// An embedding that is tied to the output matrix has been packed. Reading the file's copy would
// page that copy back into memory.
static void visit_lookup(Hook *hook, Tensor *node) {
    if (node->src[0]->extra && can_pack(hook->store, node->src[0]) &&
        node->src[1]->nb[0] == sizeof(int32_t))
        take(hook, node, run_lookup, (AttentionParams){0});
}

// llama.cpp fills a new KV cache with zeros. Releasing those pages means that a cell costs memory
// only once it is used.
static void release_cache(const Tensor *view) {
    const Tensor *cache = view->view_src;
    if (cache && !strncmp(cache->name, "cache_", 6)) release_pages(cache->data, cache->nb[3]);
}

static void visit_attention(Hook *hook, Tensor *node) {
    const Tensor *queries = node->src[0], *keys = node->src[1], *values = node->src[2];
    const Tensor *mask = node->src[3];
    if (queries->type != TYPE_F32 || keys->type != TYPE_F16 || values->type != TYPE_F16 ||
        queries->ne[3] != 1 || keys->ne[2] != values->ne[2] || !mask ||
        mask->ne[0] != keys->ne[1] || mask->ne[2] != 1) {
        hook->status.stock_attention = true;
        return;
    }
    AttentionParams params;
    memcpy(&params, node->op_params, sizeof params);
    Attention attention = attention_of(node, params);
    if (!reserve_scratch(hook, hook->threads * hook->kernels->attention_scratch(&attention))) {
        hook->status.out_of_memory = true;
        return;
    }
    hook->status.own_attention = true;
    take(hook, node, run_attention, params);
    if (hook->status.cache_is_empty) {
        release_cache(keys);
        release_cache(values);
    }
}

EXPORT bool shortlist_hook_visit(Tensor *node, bool is_asking, void *argument) {
    (void)is_asking; // Always true: ggml reports a result only if the callback returned true.
    Hook *hook = argument;
    switch (node->op) {
    case OP_MUL_MAT: visit_matmul(hook, node); break;
    case OP_MUL_MAT_ID: hook->status.experts = true; break;
    case OP_GET_ROWS: visit_lookup(hook, node); break;
    case OP_TOP_K: hook->status.stock_attention = true; break; // Sparse attention chooses cells.
    case OP_FLASH_ATTN_EXT: visit_attention(hook, node); break;
    }
    return false;
}

// Makes a hook for a context of at most `threads` threads. Returns NULL if memory runs out.
EXPORT Hook *shortlist_hook_new(const Kernels *kernels, Store *store, int threads) {
    Hook *hook = malloc(sizeof *hook);
    if (hook)
        *hook = (Hook){
            .status.cache_is_empty = true,
            .kernels = kernels,
            .store = store,
            .threads = threads,
            .barrier = NEW_BARRIER,
        };
    return hook;
}

EXPORT void shortlist_hook_free(Hook *hook) {
    free(hook->scratch);
    free(hook);
}
