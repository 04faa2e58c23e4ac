// Rounds a matmul's inputs to bytes, in blocks of 32 that each have a scale, as llama.cpp does.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum {
    TILE_ROWS = 64, // Few enough that a panel's sums and a block's inputs stay in L1.
    QUARTER = BLOCK / 4,
    FULL_MULTIPLIER = 64, // Stands for the scale of the block's largest quarter.
};

INLINE bool is_made_signed(Format format) { return SIGNED_WEIGHTS && format.bits == 8; }

// The offset that the integer sums subtract from each code. If it exceeds the format's zero, the
// minimum makes up the difference.
INLINE int centre_of(Format format) {
    return is_made_signed(format) ? 0 : format.bits > 4 ? 1 << (format.bits - 1) : format.zero;
}

// The rounded inputs are laid out as they are read: by tile, then block, then row.
INLINE InputBlock *tile_inputs(const Matmul *matmul, int first_row) {
    return matmul->rounded + (size_t)first_row * (matmul->weights->inputs / BLOCK);
}

// Where a pair of products could saturate, the scale must also fit the sum of each pair of inputs.
// To win back the precision that this costs, each quarter of the block gets a scale of its own,
// as a small multiplier that the instruction which widens the pairs applies for free.
INLINE bool is_by_quarters(Format format) { return PAIRS_SATURATE && format.bits == 8; }

// A lane for each input of a step, or for each quarter of a block.
typedef uint32_t FourWords __attribute__((vector_size(16)));
typedef int32_t FourInts __attribute__((vector_size(16)));
typedef float FourFloats __attribute__((vector_size(16)));

// Magnitudes are compared by their bits, so a NaN is the largest.
INLINE int32_t largest_magnitude(const float *inputs, int count, bool with_pairs) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) largest = larger(largest, bits_of(inputs[i]) & INT32_MAX);
    for (int i = 0; with_pairs && i < count / 2; i++)
        largest = larger(largest, bits_of(inputs[2 * i] + inputs[2 * i + 1]) & INT32_MAX);
    return largest;
}

// Sets the block's scale and multipliers. Returns what each quarter's inputs must be multiplied by.
INLINE FourFloats choose_scales(Format format, const float *inputs, InputBlock *block) {
    FourInts largest = {0};
    if (is_by_quarters(format)) {
        UNROLLED
        for (int q = 0; q < 4; q++)
            largest[q] = largest_magnitude(inputs + q * QUARTER, QUARTER, true);
    } else {
        largest[0] = largest_magnitude(inputs, BLOCK, false);
    }
    const float top =
        float_of(larger(larger(largest[0], largest[1]), larger(largest[2], largest[3])));
    const float full = is_by_quarters(format) ? FULL_MULTIPLIER : 1;
    const float inverse = top > 1e-30f ? full / top : 0;
    // Rounded up, so that no code passes 127.
    FourFloats multipliers = (FourFloats)largest * inverse + 0.5001f + ROUNDER;
    if (!is_by_quarters(format)) multipliers = (FourFloats){1, 1, 1, 1} + ROUNDER;
    FourWords doubled = ((FourWords)multipliers & 0xffff) * 0x10001;
    memcpy(block->multipliers, &doubled, sizeof doubled);
    block->scale = top * (1 / (127 * full));
    return 127 * inverse / (multipliers - ROUNDER);
}

INLINE void round_block(Format format, const float *restrict inputs, InputBlock *restrict block) {
    const FourFloats factors = choose_scales(format, inputs, block);
    union {
        uint32_t codes[BLOCK];
        FourWords steps[STEPS];
    } wide;
    UNROLLED
    for (int q = 0; q < 4; q++) {
        typedef float Quarter __attribute__((vector_size(32)));
        Quarter quarter;
        memcpy(&quarter, inputs + q * QUARTER, sizeof quarter);
        quarter = quarter * factors[q] + ROUNDER;
        memcpy(wide.codes + q * QUARTER, &quarter, sizeof quarter);
    }
    for (int i = 0; i < BLOCK; i++) wide.codes[i] -= bits_of(ROUNDER);
    for (int i = 0; i < BLOCK; i++) block->codes[i] = (int8_t)wide.codes[i];
    const int steps = STEPS / format.groups;
    UNROLLED
    for (int group = 0; group < format.groups; group++) {
        FourWords sums = {0};
        UNROLLED
        for (int step = group * steps; step < (group + 1) * steps; step += 2)
            sums += (wide.steps[step] + wide.steps[step + 1]) *
                    (uint32_t)(block->multipliers[step / 2] & 0xffff);
        if (format.has_minimum)
            block->sum = (float)(int32_t)(sums[0] + sums[1] + sums[2] + sums[3]);
        sums *= (uint32_t)-centre_of(format);
        block->starts[group] =
            (int32_t)start_dots(sums[0] + sums[1], sums[2] + sums[3], format.bits);
    }
}

INLINE void round_inputs_for(Format format, const Matmul *matmul, Thread thread) {
    Range blocks = share_of(matmul->weights->inputs / BLOCK, thread);
    for (int first_row = 0; first_row < matmul->rows; first_row += TILE_ROWS) {
        int rows = smaller(TILE_ROWS, matmul->rows - first_row);
        InputBlock *tile = tile_inputs(matmul, first_row);
        for (int row = 0; row < rows; row++) {
            const float *inputs = matmul->input + (first_row + row) * matmul->input_stride;
            for (int block = blocks.first; block < blocks.end; block++)
                round_block(format, inputs + block * BLOCK, &tile[block * rows + row]);
        }
    }
}
