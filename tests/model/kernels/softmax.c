#include "check.h"

static bool allows(const Logits *row, int token) { return row->mask[token / 8] >> token % 8 & 1; }

static double total_of(const Logits *row, int first, int end, double peak, double temperature) {
    double total = 0;
    for (int i = first; i < end && i < row->count; i++)
        if (allows(row, i) && row->values[i] > -INFINITY)
            total += exp((row->values[i] - peak) / temperature);
    return total;
}

static void check_summary(const Logits *row, Summary summary, int spread) {
    double peak = -INFINITY, allowed_peak = -INFINITY, mean = 0, total = 0;
    for (int i = 0; i < row->count; i++) {
        peak = fmax(peak, row->values[i]);
        if (allows(row, i)) allowed_peak = fmax(allowed_peak, row->values[i]);
        mean += (double)row->values[i] / row->count;
    }
    for (int i = 0; i < row->count; i++) total += exp(row->values[i] - peak);
    REQUIRE(summary.peak == peak && summary.allowed_peak == allowed_peak, "%g", summary.peak);
    REQUIRE(summary.mean == mean || fabs(summary.mean - mean) <= 1e-6 * spread, "%g", summary.mean);
    REQUIRE(fabs(summary.total - total) <= 2e-6 * total, "%.9g for %.9g", summary.total, total);
    total = total_of(row, 0, row->count, allowed_peak, 1);
    // Its exponents are taken from the other peak, and rounded at up to 64.
    REQUIRE(fabs(summary.allowed_total - total) <= 1e-5 * total, "%.9g for %.9g",
            summary.allowed_total, total);
}

void check_softmax(const Kernels *kernels) {
    const int count = ONE_OF(1, 3, 16, 33, 256, 257, 1000, 5003), spread = ONE_OF(0, 5, 30, 10000);
    const int blocks = (count + LOGIT_BLOCK - 1) / LOGIT_BLOCK, rarity = ONE_OF(1, 2, 300);
    const float temperature = ldexpf(0.8f, ONE_OF(-99, -3, 0, 0, 4));
    float *logits = allocate(sizeof(float) * count);
    uint8_t *mask = allocate(blocks * LOGIT_BLOCK / 8);
    memset(mask, 0, blocks * LOGIT_BLOCK / 8);
    for (int i = 0; i < blocks * LOGIT_BLOCK; i++) mask[i / 8] |= !below(rarity) << i % 8;
    for (int i = 0; i < count; i++)
        logits[i] = i && !below(3000) ? -INFINITY : (float)between(-spread, spread / 2);
    const Logits row = {logits, mask, allocate(sizeof(float) * blocks), count};
    const Summary summary = kernels->summarise(&row);
    check_summary(&row, summary, spread);

    double *totals = allocate(sizeof(double) * blocks);
    kernels->add_up(&row, (float)summary.allowed_peak, temperature, totals);
    for (int block = 0; block < blocks; block++) {
        const int first = block * LOGIT_BLOCK;
        double total =
            total_of(&row, first, first + LOGIT_BLOCK, summary.allowed_peak, temperature);
        const double error =
            total * 0x1p-22 * (8 + fabs(log(total + 1e-38))) + LOGIT_BLOCK * exp(-86.9);
        REQUIRE(fabs(totals[block] - total) <= error, "%.9g for %.9g", totals[block], total);
    }

    const float least = ONE_OF(0, 1) ? logits[below(count)] : -INFINITY;
    int32_t *tokens = allocate(sizeof(int32_t) * count);
    const int first = below(blocks), found = kernels->gather(&row, first, blocks, least, tokens);
    int expected = 0;
    for (int i = first * LOGIT_BLOCK; i < count; i++)
        if (allows(&row, i) && logits[i] >= least)
            REQUIRE(expected < found && tokens[expected++] == i, "token %d", i);
    REQUIRE(found == expected, "%d tokens for %d", found, expected);

    memset(mask, 0xff, blocks * LOGIT_BLOCK / 8);
    REQUIRE(kernels->summarise(&row).total == summary.total, "a mask changed the total");
}
