// The state that hook.c, which chooses the nodes to take, shares with the operations that run them.
#pragma once

#include "barrier.h"
#include "store.h"

// What the hook has seen in the graphs. Python reads it as the first member of Hook.
typedef struct {
    // For each ggml type of weights, the multiplications of the matmuls that it has seen.
    uint64_t own_work[MOST_TYPES], stock_work[MOST_TYPES];
    bool own_attention, stock_attention, own_experts, stock_experts;
    bool varies;         // A matmul was left to llama.cpp, which rounds by the size of the batch.
    bool out_of_memory;  // A node was left to the stock kernels, which round differently.
    bool cache_is_empty; // Python clears it after the first graph.
    bool is_crowded;     // Python sets it while other work runs on our cores.
} Status;

// Memory that only grows, so it still serves the nodes that were taken earlier.
typedef struct {
    char *data;
    size_t bytes;
} Buffer;

enum { MASKS = 2 }; // A model with a sliding window has two, which its layers use in turn.

// What an operation left in the buffers, for a later one in the same graph to use again.
typedef struct {
    const Tensor *matmul; // The node whose inputs are tiled and prepared.
    const Tensor *masks[MASKS];
    int masks_read;
} Held;

typedef struct {
    Status status;
    const Kernels *kernels;
    Store *store;
    const Ggml *ggml;
    int threads;
    bool is_exact; // Whether to take the matmuls whose weights are not packed, too.
    Buffer tilings, inputs, attention, masks[MASKS];
    Held held;
    Barrier barrier; // ggml does not give custom operations its own.
    Counter counters[];
} Hook;

// The parameters of a node that the hook has taken.
typedef struct {
    CustomParams custom;
    AttentionParams attention;
} Params;

_Static_assert(sizeof(Params) <= sizeof((Tensor *)0)->op_params, "the parameters must fit a node");

static inline bool has_contiguous_floats(const Tensor *tensor) {
    return tensor->type == TYPE_F32 && tensor->nb[0] == sizeof(float) && tensor->ne[3] == 1 &&
           tensor->nb[1] == tensor->nb[0] * tensor->ne[0] &&
           tensor->nb[2] == tensor->nb[1] * tensor->ne[1];
}

EXPORT bool shortlist_hook_visit(Tensor *node, bool is_asking, void *hook);

// Each operation's argument is the hook. Its `reserve` function must have returned true first.
CustomOp run_matmul, run_dot_products, run_lookup, run_row_scaling, run_attention;
bool reserve_matmul(Hook *hook, const Tensor *node);
bool reserve_dot_products(Hook *hook, const Tensor *node);
bool reserve_attention(Hook *hook, const Tensor *node, AttentionParams params);
