// x86-64 with AVX-512 F, BW and VNNI.
#pragma once

#include <immintrin.h>

#define LANES 16
#define TILE_QUERIES 12
#define FUSED true
#define STRIP 2
#define BYTE_ZERO 128 // The byte multiply takes its weights unsigned.

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vfloat maximum(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }

INLINE vfloat load_halves(const half *address) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)address));
}

INLINE vhalf gather_eights(const half *const *rows, int offset) {
    __m512i eights = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(rows[0] + offset)));
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(rows[8] + offset)), 1);
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(rows[16] + offset)), 2);
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(rows[24] + offset)), 3);
    return (vhalf)eights;
}

INLINE vhalf zip_low(vhalf a, vhalf b) {
    return (vhalf)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
}

INLINE vhalf zip_high(vhalf a, vhalf b) {
    return (vhalf)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
}

INLINE uint32_t equal_bits(vhalf halves, int16_t value) {
    return _mm512_cmpeq_epi16_mask((__m512i)halves, _mm512_set1_epi16(value));
}

INLINE vfloat load_bytes(const int8_t *address) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)address)));
}

INLINE vint dot(vint start, const vword *weights, const int8_t *inputs, int steps, int bits) {
    (void)bits;
    __m512i sums = (__m512i)start;
    _Pragma("GCC unroll 8") for (int step = 0; step < steps; step++) {
        __m512i input = _mm512_set1_epi32(load_word(inputs + 4 * step));
        sums = _mm512_dpbusd_epi32(sums, (__m512i)weights[step], input);
    }
    return (vint)sums;
}
