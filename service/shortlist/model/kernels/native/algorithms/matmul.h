// Matrix multiplication. A block of a panel is unpacked once, and then used for every input row.
//
// A lane is an output, so nothing is summed across lanes. Each output adds up its blocks in order,
// and within a block the sum is of integers. Threads divide the outputs and rows, never a sum.
#pragma once

#include "rounding.h"

enum { PREFETCH_BYTES = 4096 }; // How far ahead of its use a block is prefetched.

// One block of a panel.
typedef struct {
    _Alignas(CACHE_LINE) uint32_t codes[STEPS][PANEL];
    float scales[2][PANEL], minimums[PANEL];
} Unpacked;

INLINE vword read_field(const uint8_t *lines, Field field) {
    return load_words(lines + field.line * LINE_BYTES) >> field.shift & field.mask;
}

// Returns the codes, one line per step. Codes that need no unpacking are read in place.
INLINE const uint8_t *unpack(Format format, const uint8_t *panel, int block, Unpacked *weights) {
    const half *factors = (const half *)(panel + factors_offset(format, block));
    const int8_t *multiples = (const int8_t *)panel + block_offset(format, block);
    const uint8_t *lines = (const uint8_t *)multiples + multiples_bytes(format);
    UNROLLED
    for (int lane = 0; lane < PANEL; lane += LANES) {
        vfloat scale;
        UNROLLED
        for (int group = 0; group < format.groups; group++) {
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
    UNROLLED
    for (int lane = 0; lane < PANEL; lane += LANES) {
        UNROLLED
        for (int step = 0; step < STEPS; step++) {
            vword codes = read_field(lines + 4 * lane, low_field(format, step));
            if (has_high_field(format))
                codes |= read_field(lines + 4 * lane, high_field(format, step)) << 4;
            if (is_made_signed(format)) codes ^= 0x80808080;
            memcpy(&weights->codes[step][lane], &codes, sizeof codes);
        }
    }
    return (const uint8_t *)weights->codes;
}

// Adds one group of a block to the sums of STRIP vectors of outputs, in `rows` rows.
INLINE void add_strip(Format format, const uint8_t *codes, const Unpacked *weights, int group,
                      int lane, const InputBlock *inputs, int rows, float (*sums)[PANEL]) {
    const int steps = STEPS / format.groups;
    vint dots[STRIP_ROWS][STRIP];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < STRIP; v++)
            dots[row][v] = (vint){0} + (centre_of(format) ? inputs[row].starts[group] : 0);
    }
    UNROLLED
    for (int step = group * steps; step < (group + 1) * steps; step++) {
        UNROLLED
        for (int v = 0; v < STRIP; v++) {
            vword line = load_words(codes + step * LINE_BYTES + 4 * (lane + v * LANES));
            UNROLLED
            for (int row = 0; row < rows; row++) {
                const InputBlock *input = &inputs[row];
                dots[row][v] = dot(dots[row][v], line, input->codes, step,
                                   input->multipliers[step / 2], format.bits);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const vfloat scale = splat(inputs[row].scale), sum = splat(inputs[row].sum);
        UNROLLED
        for (int v = 0; v < STRIP; v++) {
            const int at = lane + v * LANES;
            vfloat part =
                to_floats(end_dots(dots[row][v], format.bits)) * load(&weights->scales[group][at]);
            if (format.has_minimum) part = multiply_add(-load(&weights->minimums[at]), sum, part);
            store(&sums[row][at], multiply_add(part, scale, load(&sums[row][at])));
        }
    }
}

INLINE void multiply_tile(Format format, const uint8_t *panel, int blocks, const InputBlock *inputs,
                          int rows, float (*sums)[PANEL]) {
    for (int block = 0; block < blocks; block++, inputs += rows) {
        const uintptr_t ahead = (uintptr_t)panel + block_offset(format, block) + PREFETCH_BYTES;
        UNROLLED
        for (size_t line = 0; line <= block_bytes(format); line += CACHE_LINE)
            __builtin_prefetch((const void *)(ahead + line));
        Unpacked weights;
        const uint8_t *codes = unpack(format, panel, block, &weights);
        int row = 0;
        UNROLLED
        for (int halvings = 0; halvings <= __builtin_ctz(STRIP_ROWS); halvings++) {
            const int count = STRIP_ROWS >> halvings;
            for (; row + count <= rows; row += count) {
                for (int lane = 0; lane < PANEL; lane += STRIP * LANES) {
                    UNROLLED
                    for (int group = 0; group < format.groups; group++) {
                        // Keeps the compiler from loading the whole block early and spilling it.
                        __asm__("" ::: "memory");
                        add_strip(format, codes, &weights, group, lane, inputs + row, count,
                                  sums + row);
                    }
                }
            }
        }
    }
}

INLINE void multiply_as(Format format, const Matmul *matmul, Thread thread) {
    const Matrix *weights = matmul->weights;
    const int tiles = (matmul->rows + TILE_ROWS - 1) / TILE_ROWS;
    Range tasks = share_of(panel_count(weights) * tiles, thread);
    for (int task = tasks.first; task < tasks.end; task++) {
        int panel = task / tiles, first_row = task % tiles * TILE_ROWS;
        int rows = smaller(TILE_ROWS, matmul->rows - first_row);
        _Alignas(CACHE_LINE) float sums[TILE_ROWS][PANEL];
        memset(sums, 0, rows * sizeof *sums);
        multiply_tile(format, weights->panels + panel * panel_bytes(weights),
                      weights->inputs / BLOCK, tile_inputs(matmul, first_row), rows, sums);
        size_t bytes = smaller(PANEL, weights->outputs - panel * PANEL) * sizeof(float);
        float *output = matmul->output + (size_t)first_row * weights->outputs + panel * PANEL;
        for (int row = 0; row < rows; row++)
            memcpy(output + (size_t)row * weights->outputs, sums[row], bytes);
    }
}

// Calls a function that is inlined, with the format as a constant.
#define FOR_FORMAT(function, matmul, thread)                                                       \
    switch (matmul->weights->format) {                                                             \
    case Q4_0: function(formats[Q4_0], matmul, thread); break;                                     \
    case Q5_0: function(formats[Q5_0], matmul, thread); break;                                     \
    case Q4_K: function(formats[Q4_K], matmul, thread); break;                                     \
    case Q5_K: function(formats[Q5_K], matmul, thread); break;                                     \
    case Q6_K: function(formats[Q6_K], matmul, thread); break;                                     \
    default: function(formats[Q8_0], matmul, thread);                                              \
    }

static void round_inputs(const Matmul *matmul, Thread thread) {
    FOR_FORMAT(round_inputs_for, matmul, thread)
}
static void multiply(const Matmul *matmul, Thread thread) {
    FOR_FORMAT(multiply_as, matmul, thread)
}
