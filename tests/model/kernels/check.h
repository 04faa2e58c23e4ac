// Each property draws one case from the seed, and holds a variant to a slow, plain reference.
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

void check_matmul(const Kernels *kernels);
void check_attention(const Kernels *kernels);
void check_softmax(const Kernels *kernels);

// A weight is scale * level - minimum.
typedef struct {
    double scale, level, minimum;
} Weight;

// Fills one of a file's superblocks, or one float, at random, and returns its weights.
void random_weights(FormatId format, uint8_t *file, Weight *weights);

#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) fprintf(stderr, __VA_ARGS__), fail(#condition);                          \
    } while (0)

#define ONE_OF(...) ((const int[]){__VA_ARGS__}[below(sizeof((int[]){__VA_ARGS__}) / sizeof(int))])

_Noreturn void fail(const char *condition);

int below(int limit);
double between(double low, double high);
// Of either sign, with this exponent or a slightly lower one.
half random_half(int exponent);
double value_of(half bits);

// Of exactly this size, so that a sanitizer sees any overrun, and full of NaNs. Freed after the
// case.
void *allocate(size_t bytes);
