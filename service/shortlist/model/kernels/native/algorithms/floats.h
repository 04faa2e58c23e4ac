// Multiplies one block of a panel of floats. The inputs are not rounded.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum { FLOAT_ROWS = 6 }; // Their sums fit in the registers of every layer. More are no faster.

INLINE vfloat load_weights(FormatId id, const uint8_t *block, int index) {
    if (id == F32) return load((const float *)block + index);
    if (id == F16) return load_halves((const half *)block + index);
    return (vfloat)(load_shorts((const uint16_t *)block + index) << 16);
}

// Adds the block to the sums of two vectors of outputs, in `rows` rows.
INLINE void add_float_strip(FormatId id, const uint8_t *block, int lane, const InputBlock *inputs,
                            int rows, float (*sums)[PANEL]) {
    vfloat held[FLOAT_ROWS][2];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < 2; v++) held[row][v] = load(&sums[row][lane + v * LANES]);
    }
#pragma GCC unroll 2 // Unrolled whole, the loop spills.
    for (int i = 0; i < FLOAT_BLOCK; i++) {
        const vfloat left = load_weights(id, block, i * PANEL + lane);
        const vfloat right = load_weights(id, block, i * PANEL + lane + LANES);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            const vfloat input = splat(inputs[row].values[i]);
            held[row][0] = multiply_add(input, left, held[row][0]);
            held[row][1] = multiply_add(input, right, held[row][1]);
        }
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < 2; v++) store(&sums[row][lane + v * LANES], held[row][v]);
    }
}

INLINE void add_float_block(FormatId id, const uint8_t *block, const InputBlock *inputs, int rows,
                            float (*sums)[PANEL]) {
    int row = 0;
    UNROLLED
    for (int count = FLOAT_ROWS; count; count--)
        for (; row + count <= rows; row += count)
            for (int lane = 0; lane < PANEL; lane += 2 * LANES)
                add_float_strip(id, block, lane, inputs + row, count, sums + row);
}
