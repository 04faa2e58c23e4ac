// What every file here uses: hints for the compiler, and small functions of single numbers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define UNUSED __attribute__((unused))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

enum { CACHE_LINE = 64 };

typedef uint16_t half; // The bits of an IEEE binary16.

INLINE int smaller(int a, int b) { return a < b ? a : b; }
INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE int round_up(int value, int unit) { return (value + unit - 1) / unit * unit; }

INLINE size_t whole_lines(size_t bytes) {
    return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

INLINE int32_t load_word(const void *address) {
    int32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}

INLINE uint32_t bits_of(float value) { return (uint32_t)load_word(&value); }

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
