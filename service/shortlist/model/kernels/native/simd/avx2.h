// x86-64 with AVX2, FMA and F16C.
#pragma once

#include <immintrin.h>

#define LANES 8
#define TILE_QUERIES 6
#define FUSED true
#define STRIP 4
#define STRIP_ROWS 2
#define SIGNED_WEIGHTS false
#define PAIRS_SATURATE true

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vfloat maximum(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }

INLINE vfloat load_halves(const half *address) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)address));
}

INLINE vhalf maximum_integers(vhalf a, vhalf b) {
    return (vhalf)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

INLINE vhalf gather_eights(const half *start, size_t stride) {
    return (vhalf)_mm256_set_m128i(_mm_loadu_si128((const void *)(start + stride)),
                                   _mm_loadu_si128((const void *)start));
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

INLINE vint load_bytes(const int8_t *address) {
    return (vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)address));
}

INLINE void store_bytes(int8_t *address, vint values) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64((void *)address, _mm_packs_epi16(shorts, shorts));
}

INLINE vword load_shorts(const uint16_t *address) {
    return (vword)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)address));
}

INLINE vword look_up(const uint8_t *table, vword codes) {
    __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vword)_mm256_shuffle_epi8(tables, (__m256i)codes);
}

// The only byte multiply adds its products in pairs, and saturates at 16 bits. Narrow weights stay
// in 16 bits for a whole block, which just fits once they are centred. Bytes are widened at once.
INLINE vint dot(vint sums, vword weights, const int8_t *inputs, int step, int32_t multiplier,
                int bits) {
    __m256i four = _mm256_set1_epi32(load_word(inputs + 4 * step));
    __m256i pairs = _mm256_maddubs_epi16((__m256i)weights, four);
    sums = bits == 8 ? sums + (vint)_mm256_madd_epi16(pairs, _mm256_set1_epi32(multiplier))
                     : (vint)_mm256_add_epi16((__m256i)sums, pairs);
    __asm__("" : "+x"(sums)); // Reordered additions would run out of registers.
    return sums;
}

INLINE uint32_t start_dots(uint32_t first, uint32_t second, int bits) {
    return bits == 8 ? first + second : second << 16 | (first & 0xffff);
}

INLINE vint end_dots(vint sums, int bits) {
    return bits == 8 ? sums : (vint)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
}
