// Matrix products. A block of weights is unpacked into registers once, and every row passes by it.
//
// A lane is an output, so nothing is summed across lanes. Each output adds up its blocks in order,
// and within a block the sum is of integers. Threads divide the outputs and rows, never a sum.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum {
    TILE_ROWS = 64,        // Their sums for a panel, and their inputs for a block, stay in L1.
    PREFETCH_BYTES = 4096, // How far ahead of its use a block is asked for.
};

INLINE int zero_of(Format format) { return format.bits == 8 ? BYTE_ZERO : format.zero; }

// The rounded inputs are laid out as they are read: by tile, then block, then row.
INLINE InputBlock *tile_inputs(const Product *product, int first_row) {
    return product->rounded + (size_t)first_row * (product->weights->inputs / BLOCK);
}

INLINE void round_block(Format format, const float *restrict inputs, InputBlock *restrict block) {
    int32_t largest_bits = 0; // Sizes compare as their bits do, and so a NaN wins.
    for (int i = 0; i < BLOCK; i++) {
        int32_t size = load_word(inputs + i) & INT32_MAX;
        largest_bits = size > largest_bits ? size : largest_bits;
    }
    float largest;
    memcpy(&largest, &largest_bits, sizeof largest);
    float inverse = largest > 1e-30f ? 127 / largest : 0;
    for (int i = 0; i < BLOCK; i++) {
        float rounded = inputs[i] * inverse + ROUNDER;
        block->codes[i] = (int8_t)load_word(&rounded);
    }
    int32_t sums[2] = {0, 0};
    for (int i = 0; i < BLOCK / 2; i++) {
        sums[0] += block->codes[i];
        sums[1] += block->codes[i + BLOCK / 2];
    }
    block->scale = largest / 127;
    block->sum = (float)(sums[0] + sums[1]);
    block->starts[0] = -zero_of(format) * (format.groups == 1 ? sums[0] + sums[1] : sums[0]);
    block->starts[1] = -zero_of(format) * sums[1];
}

static void round_inputs(const Product *product, Thread thread) {
    const Format format = formats[product->weights->format];
    Range blocks = share_of(product->weights->inputs / BLOCK, thread);
    for (int first_row = 0; first_row < product->rows; first_row += TILE_ROWS) {
        int rows = smaller(TILE_ROWS, product->rows - first_row);
        InputBlock *tile = tile_inputs(product, first_row);
        for (int row = 0; row < rows; row++) {
            const float *inputs = product->input + (first_row + row) * product->input_stride;
            for (int block = blocks.first; block < blocks.end; block++)
                round_block(format, inputs + block * BLOCK, &tile[block * rows + row]);
        }
    }
}

// One block of LANES outputs.
typedef struct {
    vword codes[STEPS];
    vfloat scales[2], minimum;
} Unpacked;

INLINE vword read_field(const uint8_t *lines, Field field) {
    return load_words(lines + field.line * LINE_BYTES) >> field.shift & field.mask;
}

INLINE Unpacked unpack(Format format, const uint8_t *panel, int block, int lane) {
    const half *factors = (const half *)(panel + factors_offset(format, block)) + lane;
    const uint8_t *start = panel + block_offset(format, block);
    const int8_t *multiples = (const int8_t *)start + lane;
    const uint8_t *lines = start + multiples_bytes(format) + 4 * lane;
    Unpacked weights = {0};
    UNROLLED for (int step = 0; step < STEPS; step++) {
        vword codes = read_field(lines, low_field(format, step));
        if (has_high_field(format)) codes |= read_field(lines, high_field(format, step)) << 4;
        weights.codes[step] = format.bits == 8 ? codes ^ BYTE_ZERO * 0x01010101u : codes;
    }
    UNROLLED for (int group = 0; group < format.groups; group++) {
        weights.scales[group] = load_halves(factors);
        if (format.blocks > 1) weights.scales[group] *= load_bytes(multiples + group * PANEL);
    }
    if (format.has_minimum)
        weights.minimum = load_halves(factors + PANEL) * load_bytes(multiples + PANEL);
    return weights;
}

INLINE vfloat add_block(Format format, const Unpacked *weights, const InputBlock *input, vfloat sum) {
    const int steps = STEPS / format.groups;
    vfloat part = {0};
    UNROLLED for (int group = 0; group < format.groups; group++) {
        vint start = (vint){0} + (zero_of(format) ? input->starts[group] : 0);
        vfloat exact = to_floats(dot(start, weights->codes + group * steps,
                                     input->codes + 4 * group * steps, steps, format.bits));
        vfloat scale = weights->scales[group];
        part = group ? multiply_add(exact, scale, part) : exact * scale;
    }
    if (format.has_minimum) part = multiply_add(-weights->minimum, splat(input->sum), part);
    return multiply_add(part, splat(input->scale), sum);
}

INLINE void multiply_tile(Format format, const uint8_t *panel, int blocks, const InputBlock *inputs,
                          int rows, float (*restrict sums)[PANEL]) {
    for (int block = 0; block < blocks; block++, inputs += rows) {
        uintptr_t ahead = (uintptr_t)panel + block_offset(format, block) + PREFETCH_BYTES;
        for (int lane = 0; lane < PANEL; lane += STRIP * LANES) {
            const size_t bytes = (block_bytes(format) + factors_bytes(format) / format.blocks) /
                                 (PANEL / (STRIP * LANES));
            UNROLLED for (size_t line = 0; line < bytes; line += CACHE_LINE)
                __builtin_prefetch((const void *)(ahead + line));
            ahead += bytes;
            Unpacked weights[STRIP];
            UNROLLED for (int v = 0; v < STRIP; v++)
                weights[v] = unpack(format, panel, block, lane + v * LANES);
            for (int row = 0; row < rows; row++) {
                UNROLLED for (int v = 0; v < STRIP; v++) {
                    float *sum = &sums[row][lane + v * LANES];
                    store(sum, add_block(format, &weights[v], &inputs[row], load(sum)));
                }
            }
        }
    }
}

INLINE void multiply_as(Format format, const Product *product, Thread thread) {
    const Matrix *weights = product->weights;
    const int tiles = (product->rows + TILE_ROWS - 1) / TILE_ROWS;
    Range tasks = share_of(panel_count(weights) * tiles, thread);
    for (int task = tasks.first; task < tasks.end; task++) {
        int panel = task / tiles, first_row = task % tiles * TILE_ROWS;
        int rows = smaller(TILE_ROWS, product->rows - first_row);
        _Alignas(CACHE_LINE) float sums[TILE_ROWS][PANEL];
        memset(sums, 0, rows * sizeof *sums);
        multiply_tile(format, weights->panels + panel * panel_bytes(weights),
                      weights->inputs / BLOCK, tile_inputs(product, first_row), rows, sums);
        size_t bytes = smaller(PANEL, weights->outputs - panel * PANEL) * sizeof(float);
        float *output = product->output + (size_t)first_row * weights->outputs + panel * PANEL;
        for (int row = 0; row < rows; row++)
            memcpy(output + (size_t)row * weights->outputs, sums[row], bytes);
    }
}

// Each case is compiled with its format as a constant.
static void multiply(const Product *product, Thread thread) {
    switch (product->weights->format) {
    case Q4_0: multiply_as(formats[Q4_0], product, thread); break;
    case Q5_0: multiply_as(formats[Q5_0], product, thread); break;
    case Q4_K: multiply_as(formats[Q4_K], product, thread); break;
    case Q5_K: multiply_as(formats[Q5_K], product, thread); break;
    case Q6_K: multiply_as(formats[Q6_K], product, thread); break;
    default: multiply_as(formats[Q8_0], product, thread);
    }
}
