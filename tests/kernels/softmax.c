#include "check.h"

void check_softmax(const Kernels *kernels) {
    const int count = ONE_OF(1, 3, 16, 33, 257, 1000, 5003), spread = ONE_OF(0, 5, 30, 10000);
    const float temperature = ldexpf(0.8f, ONE_OF(-99, -3, 0, 0, 4));
    float *logits = allocate(sizeof(float) * count), *weights = allocate(sizeof(float) * count);
    double peak = -INFINITY, mean = 0, total = 0;
    for (int i = 0; i < count; i++) {
        logits[i] = i && !below(3000) ? -INFINITY : (float)between(-spread, spread / 2);
        peak = fmax(peak, logits[i]);
        mean += (double)logits[i] / count;
    }
    Summary summary = kernels->exponentiate(logits, count, temperature, weights);
    for (int i = 0; i < count; i++) {
        double exponent = (logits[i] - peak) / temperature, expected = exp(exponent);
        total += expected;
        if (exponent == 0 || exponent < -88)
            REQUIRE(weights[i] == (exponent == 0), "weight %d", i);
        else
            REQUIRE(fabs(weights[i] - expected) <= expected * 0x1p-22 * (2 - exponent) + exp(-86.9),
                    "weight %d: %.9g for %.9g", i, weights[i], expected);
    }
    REQUIRE(summary.peak == peak, "%g", summary.peak);
    REQUIRE(summary.mean == mean || fabs(summary.mean - mean) <= 1e-6 * spread, "%g", summary.mean);
    REQUIRE(fabs(summary.total - total) <= 2e-6 * total, "%.9g for %.9g", summary.total, total);
    REQUIRE(kernels->exponentiate(logits, count, temperature, NULL).total == summary.total,
            "total");
}
