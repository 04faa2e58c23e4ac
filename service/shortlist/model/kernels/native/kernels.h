// What the kernels compute, apart from ggml and from any instruction set.
//
// Each output is a function of its own row's inputs alone, bit for bit: never of the other rows,
// the order of the cells or the number of threads. docs/kernels.md says why.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "panels.h"

#define EXPORT __attribute__((visibility("default")))

// One of the threads that share an operation. A kernel never waits for another thread.
typedef struct {
    int index, count;
} Thread;

typedef struct {
    int first, end;
} Range;

INLINE Range share_of(int items, Thread thread) {
    return (Range){(int)((int64_t)items * thread.index / thread.count),
                   (int)((int64_t)items * (thread.index + 1) / thread.count)};
}

// A block of one row's inputs, rounded to bytes.
typedef struct {
    int8_t codes[BLOCK];
    float scale;
    float sum;         // Of the codes. It multiplies the weights' minimum.
    int32_t starts[2]; // What each group's integer sum starts at, to centre the weights' codes.
    int32_t multipliers[4]; // Of each quarter's scale, twice in 16 bits. See rounding.h.
} InputBlock;

// output[row][o] = the sum over i of weights[o][i] * input[row][i].
typedef struct {
    const Matrix *weights;
    int rows;
    const float *input;
    size_t input_stride;
    InputBlock *rounded; // Room for every block of every row, which the threads share.
    float *output;
} Product;

// A vector for each row or cell, and head. The strides count elements.
typedef struct {
    const void *data;
    size_t stride, head_stride;
} Heads;

// output[row][head] = softmax(scale * query . keys + mask[row]) . values.
typedef struct {
    int rows, cells, heads, kv_heads, key_size, value_size;
    Heads queries;      // Floats.
    Heads keys, values; // Halves. A cell that no row sees is never read.
    const half *mask;   // [row][cell]: minus infinity hides a cell.
    float scale;
    float softcap;      // Unless 0, scores become softcap * tanh(score / softcap).
    float max_bias;     // Unless 0, ALiBi: each head multiplies the mask by its slope.
    const float *sinks; // Unless NULL, one more score for each head, which has no value.
    float *output;
} Attention;

enum { ROW_BLOCK = 256 };

// The logits of one next token. A token's weight is exp((logit - peak) / temperature).
typedef struct {
    const float *logits;
    const uint8_t *mask; // A bit for each allowed token, the lowest first, in whole blocks.
    float *peaks;        // For each block, the largest allowed logit.
    int count;
} Row;

// Each total is of the weights at temperature 1, from its own peak.
typedef struct {
    double mean, peak, total, allowed_peak, allowed_total;
} Summary;

// The algorithms, compiled for one instruction set.
typedef struct {
    const char *name;
    // Every thread must have rounded before any multiplies. Both are NULL without a byte product.
    void (*round_inputs)(const Product *, Thread);
    void (*multiply)(const Product *, Thread);
    // Each thread needs a scratch of its own, aligned to a cache line.
    size_t (*attention_scratch)(const Attention *);
    void (*attend)(const Attention *, Thread, void *scratch);
    // Fills the row's peaks, which the next two read.
    Summary (*summarise)(const Row *);
    // The total of the allowed weights, and of those in each block unless `totals` is NULL.
    double (*add_up)(const Row *, float peak, float temperature, double *totals);
    // Counts and lists the allowed tokens of some blocks whose logits reach `least`.
    int (*gather)(const Row *, int first, int end, float least, int32_t *tokens);
} Kernels;

// The variants that this CPU can run, the fastest first, and then NULL.
EXPORT const Kernels *shortlist_variant(int rank);
