// Rounds a matmul's inputs to bytes, in blocks of 32 that each have a scale, as llama.cpp does.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum {
    QUARTER = BLOCK / 4,
    FULL_MULTIPLIER = 64, // Stands for the scale of the block's largest quarter.
};

#define SMALLEST_INPUT 1e-30f // A block with none larger is rounded to zeros.

INLINE bool is_made_signed(Format format) { return SIGNED_WEIGHTS && level_bits(format) == 8; }

// The offset that the integer sums subtract from each level. If it exceeds the format's zero, the
// minimum makes up the difference.
INLINE int centre_of(Format format) {
    if (is_made_signed(format)) return 0;
    return level_bits(format) > 4 ? 1 << (level_bits(format) - 1) : format.zero;
}

// Where a pair of products could saturate, the scale must also fit the sum of each pair of inputs.
// To win back the precision that this costs, each quarter of the block gets a scale of its own,
// as a small multiplier that the instruction which widens the pairs applies for free.
INLINE bool is_by_quarters(Format format) { return PAIRS_SATURATE && level_bits(format) == 8; }

// Whether a block's scale is a power of two, which costs the inputs half a bit on average and saves
// the matmul a multiplication per block. The integer sum then starts at the bits of a float, the
// bias, whose last place is worth that scale. As a float, the sum is the bias plus the scaled sum.
//
// This is only for formats with superblocks. For those llama.cpp has a single scale per 256 inputs,
// which loses far more.
INLINE bool has_power_of_two_scale(Format format) {
    return !PAIRS_SATURATE && blocks_per_superblock(format) > 1;
}

_Static_assert(!PAIRS_SATURATE || LANES <= QUARTER, "a vector must lie within a quarter");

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
    if (has_power_of_two_scale(format)) {
        block->scale = float_of(bits_of(top * (2 / 127.49f)) & 0x7f800000);
        block->bias = block->scale * ROUNDER;
        return (FourFloats){0} + (top > SMALLEST_INPUT ? 1 / block->scale : 0);
    }
    const float full = is_by_quarters(format) ? FULL_MULTIPLIER : 1;
    const float inverse = top > SMALLEST_INPUT ? full / top : 0;
    // Rounded up, so that no code passes 127.
    FourFloats multipliers = (FourFloats)largest * inverse + 0.5001f + ROUNDER;
    if (!is_by_quarters(format)) multipliers = (FourFloats){1, 1, 1, 1} + ROUNDER;
    FourWords doubled = ((FourWords)multipliers & 0xffff) * 0x10001;
    if (is_by_quarters(format)) memcpy(block->multipliers, &doubled, sizeof doubled);
    block->scale = top * (1 / (127 * full));
    return 127 * inverse / (multipliers - ROUNDER);
}

// The sums of every fourth lane.
INLINE FourWords fold(vword vector) {
    FourWords parts[LANES / 4], sums = {0};
    memcpy(parts, &vector, sizeof parts);
    UNROLLED
    for (int i = 0; i < LANES / 4; i++) sums += parts[i];
    return sums;
}

INLINE void round_block(Format format, const float *restrict inputs, InputBlock *restrict block) {
    const FourFloats factors = choose_scales(format, inputs, block);
    const int length = BLOCK / format.groups;
    UNROLLED
    for (int group = 0; group < format.groups; group++) {
        vword lanes = {0};
        UNROLLED
        for (int i = group * length; i < (group + 1) * length; i += LANES) {
            const int quarter = is_by_quarters(format) ? i / QUARTER : 0;
            const vword codes =
                (vword)(load(inputs + i) * factors[quarter] + ROUNDER) - bits_of(ROUNDER);
            store_bytes(block->codes + i, (vint)codes);
            lanes += codes * (is_by_quarters(format) ? block->multipliers[quarter] & 0xffffu : 1);
        }
        FourWords sums = fold(lanes);
        if (format.has_minimum)
            block->sums[group] = (float)(int32_t)(sums[0] + sums[1] + sums[2] + sums[3]) *
                                 (has_power_of_two_scale(format) ? block->scale : 1);
        sums *= (uint32_t)-centre_of(format);
        const uint32_t start = start_dots(sums[0] + sums[1], sums[2] + sums[3], level_bits(format));
        block->starts[group] =
            (int32_t)(start + (has_power_of_two_scale(format) ? bits_of(block->bias) : 0));
    }
}
