// The softmax of one token's logits, for scoring and sampling. The logits are read a block at a
// time and never copied: with 262,144 tokens, a single NumPy pass takes as long as all of this.
#pragma once

#include <math.h>

#include "../kernels.h"
#include "../simd/simd.h"

#define LOWEST_EXPONENT -87.0f // Any lower gives a weight of exactly 0.
#define FAR_BELOW 40.0f // Beyond this, a sum that is scaled by the peak loses its small terms.

INLINE int blocks_in(const Logits *logits) {
    return (logits->count + LOGIT_BLOCK - 1) / LOGIT_BLOCK;
}

// A last block that is short comes from `spare`, where it is padded with logits of no weight.
INLINE const float *block_of(const Logits *logits, int block, float *spare) {
    const float *values = logits->values + block * LOGIT_BLOCK;
    const int count = logits->count - block * LOGIT_BLOCK;
    if (count >= LOGIT_BLOCK) return values;
    for (int i = 0; i < LOGIT_BLOCK; i++) spare[i] = i < count ? values[i] : -INFINITY;
    return spare;
}

// All ones in the lanes of the allowed tokens, from `token` on.
INLINE vint allowed_lanes(const Logits *logits, int token) {
    static const uint32_t bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                    256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    const uint32_t word = (uint32_t)load_word(logits->mask + token / 32 * 4) >> token % 32;
    return (load_words(bits) & word) != 0;
}

INLINE vfloat weights_of(vfloat exponents) {
    vfloat weights = exponential(maximum(splat(LOWEST_EXPONENT), exponents));
    return (vfloat)((vint)weights & ~(exponents < LOWEST_EXPONENT));
}

static double add_up(const Logits *logits, float peak, float temperature, double *totals) {
    float spare[LOGIT_BLOCK];
    const float inverse_temperature = 1 / temperature;
    double total = 0;
    for (int block = 0; block < blocks_in(logits); block++) {
        vfloat sums = {0};
        if ((logits->peaks[block] - peak) * inverse_temperature >= LOWEST_EXPONENT) {
            const float *values = block_of(logits, block, spare);
            for (int i = 0; i < LOGIT_BLOCK; i += LANES) {
                vfloat weights = weights_of((load(values + i) - peak) * inverse_temperature);
                sums += (vfloat)((vint)weights & allowed_lanes(logits, block * LOGIT_BLOCK + i));
            }
        }
        const double sum = sum_of_lanes(sums);
        if (totals) totals[block] = sum;
        total += sum;
    }
    return total;
}

// Fills `logits->peaks`. Returns a summary with only the mean and the two peaks.
INLINE Summary survey(const Logits *logits) {
    float spare[LOGIT_BLOCK];
    const vfloat lowest = splat(-INFINITY);
    vfloat peaks = lowest;
    Summary summary = {.allowed_peak = -INFINITY};
    for (int block = 0; block < blocks_in(logits); block++) {
        const float *values = block_of(logits, block, spare);
        vfloat sums = {0}, own_peaks = lowest, allowed_peaks = lowest;
        for (int i = 0; i < LOGIT_BLOCK; i += LANES) {
            const vfloat some = load(values + i);
            const vint allowed = allowed_lanes(logits, block * LOGIT_BLOCK + i);
            const vint masked = (allowed & (vint)some) | (~allowed & (vint)lowest);
            sums += some;
            own_peaks = maximum(own_peaks, some);
            allowed_peaks = maximum(allowed_peaks, (vfloat)masked);
        }
        if (values != spare)
            summary.mean += sum_of_lanes(sums);
        else
            for (int i = 0; i < logits->count % LOGIT_BLOCK; i++) summary.mean += values[i];
        peaks = maximum(peaks, own_peaks);
        logits->peaks[block] = largest_lane(allowed_peaks);
        if (logits->peaks[block] > summary.allowed_peak)
            summary.allowed_peak = logits->peaks[block];
    }
    summary.mean /= logits->count;
    summary.peak = largest_lane(peaks);
    return summary;
}

static Summary summarise(const Logits *logits) {
    float spare[LOGIT_BLOCK];
    Summary summary = survey(logits);
    const float peak = (float)summary.peak, allowed_peak = (float)summary.allowed_peak;
    for (int block = 0; block < blocks_in(logits); block++) {
        const float *values = block_of(logits, block, spare);
        vfloat sums = {0}, allowed_sums = {0};
        for (int i = 0; i < LOGIT_BLOCK; i += LANES) {
            const vfloat weights = weights_of(load(values + i) - peak);
            sums += weights;
            allowed_sums +=
                (vfloat)((vint)weights & allowed_lanes(logits, block * LOGIT_BLOCK + i));
        }
        summary.total += sum_of_lanes(sums);
        summary.allowed_total += sum_of_lanes(allowed_sums);
    }
    if (peak - allowed_peak > FAR_BELOW)
        summary.allowed_total = add_up(logits, allowed_peak, 1, NULL);
    else
        summary.allowed_total *= exp(summary.peak - summary.allowed_peak);
    return summary;
}

static int gather(const Logits *logits, int first, int end, float least, int32_t *tokens) {
    float spare[LOGIT_BLOCK];
    int count = 0;
    for (int block = first; block < end; block++) {
        if (!(logits->peaks[block] >= least)) continue;
        const float *values = block_of(logits, block, spare);
        for (int i = 0; i < LOGIT_BLOCK; i += LANES) {
            const int start = block * LOGIT_BLOCK + i;
            const vint found = (load(values + i) >= least) & allowed_lanes(logits, start);
            if (!equal_bits((vhalf)found, -1)) continue;
            for (int lane = 0; lane < LANES && start + lane < logits->count; lane++)
                if (found[lane]) tokens[count++] = start + lane;
        }
    }
    return count;
}
