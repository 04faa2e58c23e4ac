// Multiplies one block of a panel of quantized weights. The block is unpacked once, and then used
// for every row. Within a block the sum is of integers.
#pragma once

#include "rounding.h"

typedef struct {
    _Alignas(CACHE_LINE) uint32_t levels[STEPS][PANEL];
    float scales[2][PANEL], minimums[2][PANEL];
} Unpacked;

// A group's scales if `which` is 0, and its minimums if that is 1.
INLINE vfloat scales_or_minimums(Format format, const half *factors, const int8_t *multiples,
                                 int group, int which) {
    if (format.scaling == EXPONENT)
        return 0.5f * (vfloat)((vword)(load_bytes(multiples) & 255) << 23);
    const vfloat factor = load_halves(factors + which * PANEL);
    switch (format.scaling) {
    case MULTIPLES: return factor * to_floats(load_bytes(multiples + (group + which) * PANEL));
    case NIBBLES:
        return factor * to_floats(load_bytes(multiples + group * PANEL) >> 4 * which & 15);
    default: return factor;
    }
}

INLINE vword read_field(const uint8_t *lines, Field field) {
    return load_words(lines + field.line * LINE_BYTES) >> field.shift & field.mask;
}

INLINE vword read_levels(Format format, const uint8_t *lines, int step) {
    vword levels = read_field(lines, low_field(format, step));
    if (has_high_field(format))
        levels |= read_field(lines, high_field(format, step)) << low_bits(format);
    if (format.table) levels = look_up(format.table, levels);
    return is_made_signed(format) ? levels ^ 0x80808080 : levels;
}

// Returns the levels, one line per step. Levels that need no unpacking are read in place.
INLINE const uint8_t *unpack(Format format, const uint8_t *panel, int block, Unpacked *weights) {
    const half *factors = (const half *)(panel + factors_offset(format, block));
    const int8_t *multiples = (const int8_t *)panel + block_offset(format, block);
    const uint8_t *lines = (const uint8_t *)multiples + multiples_bytes(format);
    UNROLLED
    for (int lane = 0; lane < PANEL; lane += LANES) {
        UNROLLED
        for (int group = 0; group < format.groups; group++) {
            const vfloat scale =
                scales_or_minimums(format, factors + lane, multiples + lane, group, 0);
            store(&weights->scales[group][lane], scale);
            if (!format.has_minimum) continue;
            vfloat minimum = scales_or_minimums(format, factors + lane, multiples + lane, group, 1);
            if (centre_of(format)) minimum -= (float)centre_of(format) * scale;
            store(&weights->minimums[group][lane], minimum);
        }
    }
    if (format.bits == 8 && !is_made_signed(format)) return lines;
    UNROLLED
    for (int lane = 0; lane < PANEL; lane += LANES) {
        UNROLLED
        for (int step = 0; step < STEPS; step++) {
            const vword levels = read_levels(format, lines + 4 * lane, step);
            memcpy(&weights->levels[step][lane], &levels, sizeof levels);
        }
    }
    return (const uint8_t *)weights->levels;
}

// Adds what a group's integer sums stand for, to a vector of outputs.
INLINE vfloat add_scaled(Format format, vfloat outputs, vint dots, const Unpacked *weights,
                         int group, int lane, const InputBlock *input) {
    const vfloat scales = load(&weights->scales[group][lane]), sum = splat(input->sums[group]);
    if (has_power_of_two_scale(format)) {
        if (format.has_minimum)
            outputs = multiply_add(-load(&weights->minimums[group][lane]), sum, outputs);
        return multiply_add((vfloat)dots - input->bias, scales, outputs);
    }
    vfloat part = to_floats(dots) * scales;
    if (format.has_minimum) part = multiply_add(-load(&weights->minimums[group][lane]), sum, part);
    return multiply_add(part, splat(input->scale), outputs);
}

// Adds one group of a block to the sums of STRIP vectors of outputs, in `rows` rows.
INLINE void add_strip(Format format, const uint8_t *levels, const Unpacked *weights, int group,
                      int lane, const InputBlock *inputs, int rows, float (*sums)[PANEL]) {
    const int steps = STEPS / format.groups, bits = level_bits(format);
    vint dots[STRIP_ROWS][STRIP];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < STRIP; v++)
            dots[row][v] = (vint){0} + (centre_of(format) || has_power_of_two_scale(format)
                                            ? inputs[row].starts[group]
                                            : 0);
    }
    UNROLLED
    for (int step = group * steps; step < (group + 1) * steps; step++) {
        UNROLLED
        for (int v = 0; v < STRIP; v++) {
            vword line = load_words(levels + step * LINE_BYTES + 4 * (lane + v * LANES));
            UNROLLED
            for (int row = 0; row < rows; row++) {
                const InputBlock *input = &inputs[row];
                const int32_t multiplier =
                    is_by_quarters(format) ? input->multipliers[step / 2] : 0;
                dots[row][v] = dot(dots[row][v], line, input->codes, step, multiplier, bits);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const InputBlock input = inputs[row]; // A copy, which the stores below cannot change.
        UNROLLED
        for (int v = 0; v < STRIP; v++) {
            const int at = lane + v * LANES;
            store(&sums[row][at],
                  add_scaled(format, load(&sums[row][at]), end_dots(dots[row][v], bits), weights,
                             group, at, &input));
        }
    }
}

INLINE void add_rows(Format format, const uint8_t *levels, const Unpacked *weights,
                     const InputBlock *inputs, int rows, float (*sums)[PANEL]) {
    for (int lane = 0; lane < PANEL; lane += STRIP * LANES) {
        UNROLLED
        for (int group = 0; group < format.groups; group++) {
            __asm__("" ::: "memory"); // Or the compiler loads the whole block early, and spills it.
            add_strip(format, levels, weights, group, lane, inputs, rows, sums);
        }
    }
}

INLINE void add_quantized_block(Format format, const uint8_t *panel, int block,
                                const InputBlock *inputs, int rows, float (*sums)[PANEL]) {
    Unpacked weights;
    const uint8_t *levels = unpack(format, panel, block, &weights);
    int row = 0;
    for (; row + STRIP_ROWS <= rows; row += STRIP_ROWS)
        add_rows(format, levels, &weights, inputs + row, STRIP_ROWS, sums + row);
    UNROLLED
    for (int rest = 1; rest < STRIP_ROWS; rest++)
        if (row + rest == rows) add_rows(format, levels, &weights, inputs + row, rest, sums + row);
}
