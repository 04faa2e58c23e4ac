// What the kernels compute, apart from ggml and from any instruction set.
//
// A batch token's output depends only on its own inputs, bit for bit: never on the other batch
// tokens, the order of the cells or the number of threads. docs/kernels.md says why.
#pragma once

#include "panels.h"
#include "threads.h"
#include "tiles.h"

// A block of one row's inputs, as the weights' format needs it: rounded to bytes, or as it came.
typedef union {
    struct {
        int8_t codes[BLOCK];
        float scale;
        int32_t starts[2]; // What each group's integer sum starts at, to centre the weights.
        union {            // See rounding.h.
            struct {
                float sums[2]; // Each group's sum, to multiply by the weights' minimum.
                float bias;
            };
            int32_t multipliers[4]; // Each quarter's scale, twice in 16 bits.
        };
    };
    float values[FLOAT_BLOCK];
} InputBlock;

// output[row][o] = the sum over i of weights[the row's matrix][o][i] * input[row][i].
typedef struct {
    const Weights *weights;
    Rows rows;
    const Tiling *tiling;
    // These two are shared by the threads.
    InputBlock *prepared; // Room for every block of every row.
    Counter *counters;
    float *output;
} Matmul;

typedef uint64_t CellBits;

// What attention needs of a mask. It is found once per step, and serves every layer with that mask.
typedef struct {
    CellBits *seen;  // [token][word]: the cells that each batch token sees.
    bool *is_biased; // [token]: whether the mask adds anything to a visible cell's score.
} Visibility;

INLINE int words_for(int cells) { return (cells + 63) / 64; }

// One vector per head, for each batch token or cell. The strides count elements.
typedef struct {
    const void *data;
    size_t stride, head_stride;
} Heads;

// output[token][head] = softmax(scale * query . keys + mask[token]) . values.
typedef struct {
    int tokens, cells, heads, kv_heads, key_size, value_size;
    Heads queries;      // Floats.
    Heads keys, values; // Halves. A cell that no batch token sees is never read.
    const half *mask;   // [token][cell]: minus infinity hides a cell.
    Visibility visibility;
    float scale;
    float softcap;      // Unless 0, scores become softcap * tanh(score / softcap).
    float max_bias;     // Unless 0, ALiBi: each head multiplies the mask by its slope.
    const float *sinks; // Unless NULL, one more score for each head, which has no value.
    float *output;
} Attention;

enum { LOGIT_BLOCK = 256 };

// The logits of one next token. A token's weight is exp((logit - peak) / temperature).
typedef struct {
    const float *values;
    const uint8_t *mask; // A bit for each allowed token, the lowest first, in whole blocks.
    float *peaks;        // For each block, the largest allowed logit.
    int count;
} Logits;

// Each total sums the weights at temperature 1, relative to the matching peak.
typedef struct {
    double mean, peak, total, allowed_peak, allowed_total;
} Summary;

// The algorithms, compiled for one instruction set. None of them waits for another thread.
typedef struct {
    const char *name;
    // Every thread must have prepared before any multiplies. Both are NULL in a variant that cannot
    // multiply bytes.
    void (*prepare_inputs)(const Matmul *, Thread);
    void (*multiply)(const Matmul *, Thread);
    // Fills the visibility, which every thread must have done before any attends.
    void (*read_mask)(const Attention *, Thread);
    // Each thread needs a scratch of its own, aligned to a cache line.
    size_t (*attention_scratch)(const Attention *);
    void (*attend)(const Attention *, Thread, void *scratch);
    // Fills the logits' peaks, which the next two read.
    Summary (*summarise)(const Logits *);
    // The total of the allowed weights, and each block's total unless `totals` is NULL.
    double (*add_up)(const Logits *, float peak, float temperature, double *totals);
    // Counts and lists the allowed tokens of some blocks whose logits reach `least`.
    int (*gather)(const Logits *, int first, int end, float least, int32_t *tokens);
} Kernels;

// The variants that this CPU can run, the fastest first, and then NULL.
EXPORT const Kernels *shortlist_variant(int rank);
