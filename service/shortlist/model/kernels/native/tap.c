// Copies some layers' outputs out of llama.cpp's graph, and skips the layers after them.
//
// It is the context's evaluation callback in place of the hook, to which it shows every node.
#include "hook.h"

// Python sets it before each decode. It is mirrored in model/states.py.
typedef struct {
    Hook *hook; // NULL if llama.cpp's kernels compute the model.
    void (*copy_out)(const Tensor *node, void *to, size_t offset, size_t bytes);
    const char *const *names; // The nodes to copy, in the graph's order.
    float *outputs;           // Room for `tokens` rows of `width` for each of them.
    int64_t width, tokens;
    int wanted, copied;
    bool skips_the_rest;
} Tap;

static bool is_next(const Tap *tap, const Tensor *node) {
    return tap->copied < tap->wanted && !strcmp(node->name, tap->names[tap->copied]) &&
           has_contiguous_floats(node) && node->ne[0] == tap->width &&
           node->ne[1] * node->ne[2] == tap->tokens;
}

// If `is_asking`, returns whether to be called again once the node is computed. If not, returns
// whether to go on with the graph.
EXPORT bool shortlist_tap_visit(Tensor *node, bool is_asking, void *argument) {
    Tap *tap = argument;
    if (is_asking) {
        if (tap->hook) shortlist_hook_visit(node, true, tap->hook);
        return is_next(tap, node);
    }
    const size_t floats = tap->width * tap->tokens;
    tap->copy_out(node, tap->outputs + floats * tap->copied++, 0, floats * sizeof(float));
    return tap->copied < tap->wanted || !tap->skips_the_rest;
}
