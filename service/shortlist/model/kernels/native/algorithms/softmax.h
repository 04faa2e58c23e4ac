// The exponentials of a row of logits, for scoring and sampling. NumPy's are several times slower.
#pragma once

#include <math.h>

#include "../kernels.h"
#include "../simd/simd.h"

enum { RUN = 32 * LANES }; // Summed in single precision, before it joins a total in double.

#define LOWEST_EXPONENT -87.0f // Any lower gives a weight of exactly 0.

// Beyond `count` floats, the lanes are `padding`.
INLINE vfloat load_padded(const float *address, int count, float padding) {
    if (count >= LANES) return load(address);
    vfloat vector = splat(padding);
    memcpy(&vector, address, (size_t)count * sizeof(float));
    return vector;
}

INLINE double sum_of_lanes(vfloat vector) {
    double sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += vector[lane];
    return sum;
}

static Summary exponentiate(const float *logits, int count, float temperature, float *weights) {
    vfloat peaks = splat(-INFINITY);
    double sum = 0, total = 0;
    for (int first = 0; first < count; first += RUN) {
        vfloat sums = {0};
        for (int i = first; i < smaller(count, first + RUN); i += LANES) {
            peaks = maximum(peaks, load_padded(logits + i, count - i, -INFINITY));
            sums += load_padded(logits + i, count - i, 0);
        }
        sum += sum_of_lanes(sums);
    }
    const float peak = largest_lane(peaks), coldness = 1 / temperature;
    for (int first = 0; first < count; first += RUN) {
        vfloat totals = {0};
        for (int i = first; i < smaller(count, first + RUN); i += LANES) {
            vfloat x = (load_padded(logits + i, count - i, -INFINITY) - peak) * coldness;
            vfloat weight = exponential(maximum(splat(LOWEST_EXPONENT), x));
            weight = (vfloat)((vint)weight & ~(x < LOWEST_EXPONENT));
            totals += weight;
            if (weights && count - i >= LANES)
                store(weights + i, weight);
            else if (weights)
                memcpy(weights + i, &weight, (size_t)(count - i) * sizeof(float));
        }
        total += sum_of_lanes(totals);
    }
    return (Summary){peak, sum / count, total};
}
