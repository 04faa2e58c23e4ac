// The custom operations. Each describes a ggml node to the kernels, and runs on all of its threads.
#include <stdlib.h>

#include "hook.h"

enum { SPINS = 1 << 22, SPINS_WHEN_CROWDED = 1 << 14 }; // About 1.5 ms, and 5 microseconds.

static void wait_for_others(Hook *hook, int threads) {
    wait_for_all(&hook->barrier, threads, hook->status.is_crowded ? SPINS_WHEN_CROWDED : SPINS);
}

static bool reserve(Buffer *buffer, size_t bytes) {
    if (bytes <= buffer->bytes) return true;
    char *data = aligned_alloc(CACHE_LINE, whole_lines(bytes));
    if (!data) return false;
    free(buffer->data);
    *buffer = (Buffer){data, bytes};
    return true;
}

static Rows rows_of(const Tensor *node) {
    const Tensor *input = node->src[1], *choices = node->src[2];
    return (Rows){
        .outer = (int)node->ne[2],
        .inner = (int)node->ne[1],
        .matrices = (int)node->src[0]->ne[2],
        .data = input->data,
        .outer_stride = input->nb[2] / sizeof(float),
        .inner_stride = input->ne[1] > 1 ? input->nb[1] / sizeof(float) : 0,
        .choices = choices ? choices->data : NULL,
        .choices_stride = choices ? choices->nb[1] / sizeof(int32_t) : 0,
    };
}

// Every thread makes a tiling of its own, which is quicker than waiting for one.
static void *own_tiling(const Hook *hook, const Rows *rows, int index) {
    return hook->tilings.data + index * tiling_bytes(rows);
}

bool reserve_matmul(Hook *hook, const Tensor *node) {
    const Rows rows = rows_of(node);
    const size_t blocks = (size_t)row_count(&rows) * block_count(node->src[0]->extra);
    return reserve(&hook->tilings, hook->threads * tiling_bytes(&rows)) &&
           reserve(&hook->inputs, blocks * sizeof(InputBlock));
}

// True of the queries, keys and values of a layer, and of its gate and up matrices.
static bool have_same_inputs(const Tensor *a, const Tensor *b) {
    return a && a->src[1] == b->src[1] && a->src[2] == b->src[2] &&
           a->src[0]->type == b->src[0]->type && a->src[0]->ne[2] == b->src[0]->ne[2];
}

void run_matmul(Tensor *node, int index, int threads, void *argument) {
    Hook *hook = argument;
    const Rows rows = rows_of(node);
    void *tiling = own_tiling(hook, &rows, index);
    const Matmul matmul = {
        .weights = node->src[0]->extra,
        .rows = rows,
        .tiling = tiling,
        .prepared = (InputBlock *)hook->inputs.data,
        .counters = hook->counters,
        .output = node->data,
    };
    if (!have_same_inputs(hook->held.matmul, node)) {
        tile_rows(&rows, tiling);
        hook->kernels->prepare_inputs(&matmul, (Thread){index, threads});
        wait_for_others(hook, threads);
        if (!index) hook->held.matmul = node; // Safe now: every thread is past the test above.
    }
    hook->kernels->multiply(&matmul, (Thread){index, threads});
}

// The bytes of one input, in the type that ggml's dot product takes with these weights.
static size_t converted_bytes(const Ggml *ggml, const Tensor *weights) {
    return whole_lines(ggml->row_size(ggml->traits(weights->type)->vec_dot_type, weights->ne[0]));
}

bool reserve_dot_products(Hook *hook, const Tensor *node) {
    const Rows rows = rows_of(node);
    return reserve(&hook->tilings, hook->threads * tiling_bytes(&rows)) &&
           reserve(&hook->inputs, input_count(&rows) * converted_bytes(hook->ggml, node->src[0]));
}

// A matmul of weights that are not packed. Each output is one of ggml's dot products, as it is in
// llama.cpp for a single token, so it does not depend on the batch.
void run_dot_products(Tensor *node, int index, int threads, void *argument) {
    Hook *hook = argument;
    const Tensor *weights = node->src[0];
    const TypeTraits *traits = hook->ggml->traits(weights->type);
    const Rows rows = rows_of(node);
    const Tiling *tiling = tile_rows(&rows, own_tiling(hook, &rows, index));
    const int length = (int)weights->ne[0], outputs = (int)weights->ne[1];
    const int copies = rows_per_input(&rows), panels = panels_for(outputs);
    const size_t bytes = converted_bytes(hook->ggml, weights);
    if (!index) hook->held.matmul = NULL;

    const Range inputs = share_of(input_count(&rows), (Thread){index, threads});
    for (int input = inputs.first; input < inputs.end; input++)
        hook->ggml->traits(traits->vec_dot_type)
            ->from_float(input_of(&rows, input * copies), hook->inputs.data + input * bytes,
                         length);
    wait_for_others(hook, threads);

    Tasks tasks = {hook->counters, tiling->count * panels, {index, threads}, 0};
    for (int task; (task = next_task(&tasks)) >= 0;) {
        const Tile tile = tiling->tiles[task / panels];
        const char *matrix = (const char *)weights->data + tile.matrix * weights->nb[2];
        const int first = task % panels * PANEL, end = smaller(first + PANEL, outputs);
        for (int i = tile.first; i < tile.first + tile.rows; i++) {
            const int row = tiling->order[i];
            float *output = (float *)node->data + (size_t)row * outputs;
            for (int o = first; o < end; o++)
                traits->vec_dot(length, output + o, 0, matrix + o * weights->nb[1], 0,
                                hook->inputs.data + row / copies * bytes, 0, 1);
        }
    }
}

void run_lookup(Tensor *node, int index, int threads, UNUSED void *argument) {
    const int32_t *tokens = node->src[1]->data;
    const Range rows = share_of((int)node->ne[1], (Thread){index, threads});
    for (int row = rows.first; row < rows.end; row++)
        unpack_row(node->src[0]->extra, tokens[row], (float *)node->data + row * node->ne[0]);
}

// Multiplies each row by a number of its own, which may be done in place.
void run_row_scaling(Tensor *node, int index, int threads, UNUSED void *argument) {
    const int length = (int)node->ne[0];
    const Range rows = share_of((int)(node->ne[1] * node->ne[2]), (Thread){index, threads});
    for (size_t row = rows.first; row < (size_t)rows.end; row++) {
        const float *input = (const float *)node->src[0]->data + row * length;
        const float factor = ((const float *)node->src[1]->data)[row];
        float *output = (float *)node->data + row * length;
        for (int i = 0; i < length; i++) output[i] = input[i] * factor;
    }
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

static size_t seen_bytes(const Attention *attention) {
    return sizeof(CellBits) * words_for(attention->cells) * attention->tokens;
}

bool reserve_attention(Hook *hook, const Tensor *node, AttentionParams params) {
    const Attention attention = attention_of(node, params);
    for (int slot = 0; slot < MASKS; slot++)
        if (!reserve(&hook->masks[slot], seen_bytes(&attention) + attention.tokens * sizeof(bool)))
            return false;
    return reserve(&hook->attention, hook->threads * hook->kernels->attention_scratch(&attention));
}

// Reads the node's mask, unless an earlier layer has.
static void find_visibility(Hook *hook, const Tensor *mask, Attention *attention, Thread thread) {
    Held *held = &hook->held;
    int slot = 0;
    while (slot < MASKS && held->masks[slot] != mask) slot++;
    const bool is_new = slot == MASKS;
    if (is_new) slot = held->masks_read % MASKS;
    char *memory = hook->masks[slot].data;
    attention->visibility =
        (Visibility){(CellBits *)memory, (bool *)(memory + seen_bytes(attention))};
    if (!is_new) return;
    hook->kernels->read_mask(attention, thread);
    wait_for_others(hook, thread.count);
    if (!thread.index) held->masks[held->masks_read++ % MASKS] = mask;
}

void run_attention(Tensor *node, int index, int threads, void *argument) {
    Hook *hook = argument;
    Params params;
    memcpy(&params, node->op_params, sizeof params);
    Attention attention = attention_of(node, params.attention);
    find_visibility(hook, node->src[3], &attention, (Thread){index, threads});
    char *scratch = hook->attention.data + index * hook->kernels->attention_scratch(&attention);
    hook->kernels->attend(&attention, (Thread){index, threads}, scratch);
}
