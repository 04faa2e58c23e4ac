// x86-64 with AVX2, FMA and F16C.
#pragma once

#include <immintrin.h>

#define LANES 8
#define TILE_QUERIES 6
#define FUSED true
#define STRIP 1
#define BYTE_ZERO 0

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vfloat maximum(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }

INLINE vfloat load_halves(const half *address) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)address));
}

INLINE vhalf gather_eights(const half *const *rows, int offset) {
    return (vhalf)_mm256_set_m128i(_mm_loadu_si128((const void *)(rows[8] + offset)),
                                   _mm_loadu_si128((const void *)(rows[0] + offset)));
}

INLINE vhalf zip_low(vhalf a, vhalf b) {
    return (vhalf)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
}

INLINE vhalf zip_high(vhalf a, vhalf b) {
    return (vhalf)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
}

INLINE uint32_t equal_bits(vhalf halves, int16_t value) {
    __m256i equal = (__m256i)(halves == value);
    __m128i low = _mm256_castsi256_si128(equal), high = _mm256_extracti128_si256(equal, 1);
    return (uint32_t)_mm_movemask_epi8(_mm_packs_epi16(low, high));
}

INLINE vfloat load_bytes(const int8_t *address) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)address)));
}

// The only byte multiply takes one side unsigned, and adds pairs in 16 bits, where they saturate.
// So signed weights hand their signs to the inputs, and the narrower the weights, the more steps
// are added up before they are widened.
INLINE vint dot(vint start, const vword *weights, const int8_t *inputs, int steps, int bits) {
    const int run = bits == 8 ? 1 : 128 >> bits;
    _Pragma("GCC unroll 8") for (int first = 0; first < steps; first += run) {
        __m256i pairs = _mm256_setzero_si256();
        _Pragma("GCC unroll 8") for (int step = first; step < first + run; step++) {
            __m256i weight = (__m256i)weights[step];
            __m256i input = _mm256_set1_epi32(load_word(inputs + 4 * step));
            if (bits == 8) input = _mm256_sign_epi8(input, weight), weight = _mm256_abs_epi8(weight);
            pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(weight, input));
        }
        start += (vint)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    }
    return start;
}
