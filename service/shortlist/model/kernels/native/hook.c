// Puts the kernels into one llama.cpp context, through its evaluation callback.
//
// Before it computes a graph, ggml asks that callback whether it wants to see each node's result.
// The hook always says no, so the graph runs whole on ggml's threads, but first it turns the nodes
// that it covers into custom operations. A graph that is reused keeps them.
#include "hook.h"

#include <stdlib.h>

static void take(Hook *hook, Tensor *node, CustomOp *function, AttentionParams attention) {
    Params params = {{function, ON_EVERY_THREAD, hook}, attention};
    memcpy(node->op_params, &params, sizeof params);
    node->op = OP_CUSTOM;
}

static void take_matmul(Hook *hook, Tensor *node, CustomOp *function, bool has_memory) {
    if (has_memory)
        take(hook, node, function, (AttentionParams){0});
    else
        hook->status.out_of_memory = true;
}

static void visit_matmul(Hook *hook, Tensor *node) {
    Status *status = &hook->status;
    Tensor *weights = node->src[0];
    const bool is_plain = node->src[1]->type == TYPE_F32 && node->ne[3] == 1;
    const bool is_own = is_plain && hook->kernels->multiply && can_pack(hook->store, weights);
    (is_own ? status->own_work : status->stock_work)[weights->type] +=
        weights->ne[0] * node->ne[0] * node->ne[1] * node->ne[2] * node->ne[3];
    if (node->op == OP_MUL_MAT_ID) *(is_own ? &status->own_experts : &status->stock_experts) = true;
    if (is_own)
        take_matmul(hook, node, run_matmul,
                    ensure_packed(hook->store, weights, hook->threads) &&
                        reserve_matmul(hook, node));
    else if (is_plain && hook->is_exact)
        take_matmul(hook, node, run_dot_products, reserve_dot_products(hook, node));
    else
        status->varies = true;
}

// An embedding that is tied to the output matrix has been packed. Reading the file's copy would
// page that copy back into memory.
static void visit_lookup(Hook *hook, Tensor *node) {
    if (node->src[0]->extra && can_pack(hook->store, node->src[0]) && node->ne[2] == 1 &&
        node->src[1]->nb[0] == sizeof(int32_t))
        take(hook, node, run_lookup, (AttentionParams){0});
}

// The experts' outputs are multiplied by their routing weights. ggml makes a call for each element
// of such a product, which would take a third of a prompt's time. The result is the same.
static void visit_product(Hook *hook, Tensor *node) {
    const Tensor *rows = node->src[0], *factors = node->src[1];
    if (factors->ne[0] == 1 && factors->ne[1] == rows->ne[1] && factors->ne[2] == rows->ne[2] &&
        has_contiguous_floats(rows) && has_contiguous_floats(factors) &&
        has_contiguous_floats(node))
        take(hook, node, run_row_scaling, (AttentionParams){0});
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
    if (!reserve_attention(hook, node, params)) {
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

// `is_asking` is always true: ggml reports a result only if the callback returned true.
EXPORT bool shortlist_hook_visit(Tensor *node, UNUSED bool is_asking, void *argument) {
    Hook *hook = argument;
    hook->held = (Held){0}; // The graph is about to run, on new inputs.
    switch (node->op) {
    case OP_MUL_MAT:
    case OP_MUL_MAT_ID: visit_matmul(hook, node); break;
    case OP_MUL: visit_product(hook, node); break;
    case OP_GET_ROWS: visit_lookup(hook, node); break;
    case OP_TOP_K: hook->status.stock_attention = true; break; // Sparse attention chooses cells.
    case OP_FLASH_ATTN_EXT: visit_attention(hook, node); break;
    }
    return false;
}

// Makes a hook for a context of at most `threads` threads. With no store, it packs no weights.
// Returns NULL if memory runs out.
EXPORT Hook *shortlist_hook_new(const Kernels *kernels, const Ggml *ggml, Store *store, int threads,
                                bool is_exact) {
    const size_t counters_bytes = (threads + 1) * sizeof(Counter);
    Hook *hook = aligned_alloc(CACHE_LINE, sizeof *hook + counters_bytes);
    if (!hook) return NULL;
    *hook = (Hook){
        .status.cache_is_empty = true,
        .kernels = kernels,
        .store = store,
        .ggml = ggml,
        .threads = threads,
        .is_exact = is_exact,
        .barrier = NEW_BARRIER,
    };
    memset(hook->counters, 0, counters_bytes);
    return hook;
}

EXPORT void shortlist_hook_free(Hook *hook) {
    free(hook->tilings.data);
    free(hook->inputs.data);
    free(hook->attention.data);
    for (int slot = 0; slot < MASKS; slot++) free(hook->masks[slot].data);
    free(hook);
}
