// Prints the most bytes that all the cores can read per second, and the most multiply-adds of bytes
// that they can do, in loops that do nothing else. It is built over one of the kernels' SIMD
// layers.
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "simd/simd.h"

enum { BYTES = 1 << 30, AHEAD = 8192, ROUNDS = 20000000, SUMS = 12, REPEATS = 7 };

static volatile uint32_t sink;

// Each thread takes its own part.
static double read_memory(const uint8_t *memory) {
    vword all = {0};
#pragma omp for
    for (size_t at = 0; at < BYTES; at += CACHE_LINE) {
        __builtin_prefetch(memory + at + AHEAD);
        all ^= load_words(memory + at);
    }
    sink = all[0];
    return (double)BYTES / omp_get_num_threads();
}

static double multiply_bytes(const uint8_t *memory) {
    vint sums[SUMS];
    vword weights[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = (vint)(weights[i] = load_words(memory + i));
    for (int round = 0; round < ROUNDS; round++) {
        UNROLLED
        for (int i = 0; i < SUMS; i++)
            sums[i] = dot(sums[i], weights[i], (const int8_t *)memory + round % 64, 0, 1, 4);
    }
    for (int i = 0; i < SUMS; i++) sink = sums[i][0];
    return (double)ROUNDS * SUMS * LANES * 4;
}

static double best_rate(double (*work)(const uint8_t *), const uint8_t *memory) {
    double best = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double done = 0, started = omp_get_wtime();
#pragma omp parallel reduction(+ : done)
        done = work(memory);
        best = fmax(best, done / (omp_get_wtime() - started));
    }
    return best;
}

int main(void) {
    uint8_t *memory = aligned_alloc(2 << 20, BYTES + (2 << 20));
    if (!memory) return 1;
    madvise(memory, BYTES, MADV_HUGEPAGE);
    for (size_t at = 0; at < BYTES; at++) memory[at] = (uint8_t)(at * 2654435761u >> 24);
    printf("%g %g\n", best_rate(read_memory, memory), best_rate(multiply_bytes, memory));
}
