// x86-64 with AVX-512 F, BW and VNNI.
#pragma once

#include <immintrin.h>

#define LANES 16
#define TILE_QUERIES 12
#define FUSED true
#define STRIP 2
#define STRIP_ROWS 5 // An unpacked block stays in registers beside them.
#define SIGNED_WEIGHTS false
#define PAIRS_SATURATE false

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vfloat maximum(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }

INLINE vfloat load_halves(const half *address) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)address));
}

INLINE vhalf maximum_integers(vhalf a, vhalf b) {
    return (vhalf)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

INLINE vhalf gather_eights(const half *start, size_t stride) {
    __m512i eights = _mm512_castsi128_si512(_mm_loadu_si128((const void *)start));
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(start + stride)), 1);
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(start + 2 * stride)), 2);
    eights = _mm512_inserti32x4(eights, _mm_loadu_si128((const void *)(start + 3 * stride)), 3);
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

INLINE vint load_bytes(const int8_t *address) {
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)address));
}

INLINE void store_bytes(int8_t *address, vint values) {
    _mm_storeu_si128((void *)address, _mm512_cvtsepi32_epi8((__m512i)values));
}

INLINE vword load_shorts(const uint16_t *address) {
    return (vword)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)address));
}

INLINE vword look_up(const uint8_t *table, vword codes) {
    __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (vword)_mm512_shuffle_epi8(tables, (__m512i)codes);
}

INLINE vint dot(vint sums, vword weights, const int8_t *inputs, int step, UNUSED int32_t multiplier,
                UNUSED int bits) {
    __m512i four = _mm512_set1_epi32(load_word(inputs + 4 * step));
    return (vint)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, four);
}

INLINE uint32_t start_dots(uint32_t first, uint32_t second, UNUSED int bits) {
    return first + second;
}
INLINE vint end_dots(vint sums, UNUSED int bits) { return sums; }
