// Matrix products. A block of a panel is unpacked once, and then every row passes by it.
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

INLINE bool is_made_signed(Format format) { return SIGNED_WEIGHTS && format.bits == 8; }

// What the integer sums take off each code. The minimum makes up for any excess over the zero.
INLINE int centre_of(Format format) {
    return is_made_signed(format) ? 0 : format.bits > 4 ? 1 << (format.bits - 1) : format.zero;
}

// The rounded inputs are laid out as they are read: by tile, then block, then row.
INLINE InputBlock *tile_inputs(const Product *product, int first_row) {
    return product->rounded + (size_t)first_row * (product->weights->inputs / BLOCK);
}

// The size that is rounded to 127. Sizes compare as their bits do, and so a NaN wins.
INLINE float full_scale(Format format, const float *inputs) {
    int32_t largest = 0;
    for (int i = 0; i < BLOCK; i++) {
        int32_t size = load_word(inputs + i) & INT32_MAX;
        largest = size > largest ? size : largest;
    }
    for (int i = 0; PAIRS_SATURATE && format.bits == 8 && i < BLOCK / 2; i++) {
        float pair = inputs[2 * i] + inputs[2 * i + 1];
        int32_t size = load_word(&pair) & INT32_MAX;
        largest = size > largest ? size : largest;
    }
    float size;
    memcpy(&size, &largest, sizeof size);
    return size;
}

INLINE void round_block(Format format, const float *restrict inputs, InputBlock *restrict block) {
    const float largest = full_scale(format, inputs);
    const float inverse = largest > 1e-30f ? 127 / largest : 0;
    typedef uint32_t Four __attribute__((vector_size(16)));
    union {
        uint32_t codes[BLOCK];
        Four steps[STEPS];
    } wide;
    for (int i = 0; i < BLOCK; i++) {
        float rounded = inputs[i] * inverse + ROUNDER;
        wide.codes[i] = (uint32_t)load_word(&rounded) - (uint32_t)load_word(&(float){ROUNDER});
    }
    for (int i = 0; i < BLOCK; i++) block->codes[i] = (int8_t)wide.codes[i];
    block->scale = largest / 127;
    block->sum = 0;
    UNROLLED for (int group = 0; group < format.groups; group++) {
        Four sums = {0};
        const int steps = STEPS / format.groups;
        UNROLLED for (int step = 0; step < steps; step++) sums += wide.steps[group * steps + step];
        block->sum += (float)(int32_t)(sums[0] + sums[1] + sums[2] + sums[3]);
        sums *= (uint32_t)-centre_of(format);
        block->starts[group] = (int32_t)start_dots(sums[0] + sums[1], sums[2] + sums[3], format.bits);
    }
}

INLINE void round_inputs_for(Format format, const Product *product, Thread thread) {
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

// One block of a panel.
typedef struct {
    _Alignas(CACHE_LINE) uint32_t codes[STEPS][PANEL];
    float scales[2][PANEL], minimums[PANEL];
} Unpacked;

INLINE vword read_field(const uint8_t *lines, Field field) {
    return load_words(lines + field.line * LINE_BYTES) >> field.shift & field.mask;
}

// Returns the codes, a line for each step. Those that need no unpacking stay where they are.
INLINE const uint8_t *unpack(Format format, const uint8_t *panel, int block, Unpacked *weights) {
    const half *factors = (const half *)(panel + factors_offset(format, block));
    const int8_t *multiples = (const int8_t *)panel + block_offset(format, block);
    const uint8_t *lines = (const uint8_t *)multiples + multiples_bytes(format);
    UNROLLED for (int lane = 0; lane < PANEL; lane += LANES) {
        vfloat scale;
        UNROLLED for (int group = 0; group < format.groups; group++) {
            scale = load_halves(factors + lane);
            if (format.blocks > 1) scale *= load_bytes(multiples + group * PANEL + lane);
            store(&weights->scales[group][lane], scale);
        }
        if (!format.has_minimum) continue;
        vfloat minimum = load_halves(factors + PANEL + lane) * load_bytes(multiples + PANEL + lane);
        if (centre_of(format)) minimum -= (float)centre_of(format) * scale;
        store(&weights->minimums[lane], minimum);
    }
    if (format.bits == 8 && !is_made_signed(format)) return lines;
    UNROLLED for (int lane = 0; lane < PANEL; lane += LANES) {
        UNROLLED for (int step = 0; step < STEPS; step++) {
            vword codes = read_field(lines + 4 * lane, low_field(format, step));
            if (has_high_field(format)) codes |= read_field(lines + 4 * lane, high_field(format, step)) << 4;
            if (is_made_signed(format)) codes ^= 0x80808080;
            memcpy(&weights->codes[step][lane], &codes, sizeof codes);
        }
    }
    return (const uint8_t *)weights->codes;
}

// Adds one group of a block to the sums of STRIP vectors of outputs, in `rows` rows.
INLINE void add_strip(Format format, const uint8_t *codes, const Unpacked *weights, int group, int lane,
                      const InputBlock *inputs, int rows, float (*sums)[PANEL]) {
    const int steps = STEPS / format.groups;
    vint dots[STRIP_ROWS][STRIP];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < STRIP; v++)
            dots[row][v] = (vint){0} + (centre_of(format) ? inputs[row].starts[group] : 0);
    }
    UNROLLED for (int step = group * steps; step < (group + 1) * steps; step++) {
        UNROLLED for (int v = 0; v < STRIP; v++) {
            vword line = load_words(codes + step * LINE_BYTES + 4 * (lane + v * LANES));
            UNROLLED for (int row = 0; row < rows; row++) {
                vint four = (vint){0} + load_word(inputs[row].codes + 4 * step);
                dots[row][v] = dot(dots[row][v], line, four, format.bits);
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        const vfloat scale = splat(inputs[row].scale), sum = splat(inputs[row].sum);
        UNROLLED for (int v = 0; v < STRIP; v++) {
            const int at = lane + v * LANES;
            vfloat part = to_floats(end_dots(dots[row][v], format.bits)) * load(&weights->scales[group][at]);
            if (format.has_minimum) part = multiply_add(-load(&weights->minimums[at]), sum, part);
            store(&sums[row][at], multiply_add(part, scale, load(&sums[row][at])));
        }
    }
}

INLINE void multiply_tile(Format format, const uint8_t *panel, int blocks, const InputBlock *inputs,
                          int rows, float (*sums)[PANEL]) {
    for (int block = 0; block < blocks; block++, inputs += rows) {
        const uintptr_t ahead = (uintptr_t)panel + block_offset(format, block) + PREFETCH_BYTES;
        UNROLLED for (size_t line = 0; line <= block_bytes(format); line += CACHE_LINE)
            __builtin_prefetch((const void *)(ahead + line));
        Unpacked weights;
        const uint8_t *codes = unpack(format, panel, block, &weights);
        int row = 0;
        UNROLLED for (int count = STRIP_ROWS; count; count /= 2) {
            for (; row + count <= rows; row += count) {
                for (int lane = 0; lane < PANEL; lane += STRIP * LANES) {
                    UNROLLED for (int group = 0; group < format.groups; group++) {
                        // Or the compiler loads the block before the loop, and spills all of it.
                        __asm__("" ::: "memory");
                        add_strip(format, codes, &weights, group, lane, inputs + row, count, sums + row);
                    }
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

// Calls a function that is inlined, with the format as a constant.
#define FOR_FORMAT(function, product, thread) \
    switch (product->weights->format) { \
    case Q4_0: function(formats[Q4_0], product, thread); break; \
    case Q5_0: function(formats[Q5_0], product, thread); break; \
    case Q4_K: function(formats[Q4_K], product, thread); break; \
    case Q5_K: function(formats[Q5_K], product, thread); break; \
    case Q6_K: function(formats[Q6_K], product, thread); break; \
    default: function(formats[Q8_0], product, thread); \
    }

static void round_inputs(const Product *product, Thread thread) { FOR_FORMAT(round_inputs_for, product, thread) }
static void multiply(const Product *product, Thread thread) { FOR_FORMAT(multiply_as, product, thread) }
