// Stands in for the compiler's header, so that the AVX-512 layer runs on a CPU without it.
#pragma once

#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE // Inlined into unrolled loops, it takes minutes to compile.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

// What SIMDe 0.7 lacks. Later versions define some of these as macros.
#define LANE_BY_LANE(result, lanes, value)                                                         \
    ({                                                                                             \
        result lanes_[lanes];                                                                      \
        for (int i = 0; i < lanes; i++) lanes_[i] = value;                                         \
        simde_mm512_loadu_si512(lanes_);                                                           \
    })

#ifndef _mm512_cvtph_ps
static inline __m512 _mm512_cvtph_ps(__m256i halves) {
    __m256 low = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 0));
    __m256 high = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    return (__m512)LANE_BY_LANE(float, 16, i < 8 ? low[i] : high[i - 8]);
}
#endif

#ifndef _mm512_cvtepi8_epi32
static inline __m512i _mm512_cvtepi8_epi32(__m128i bytes) {
    return LANE_BY_LANE(int32_t, 16, simde__m128i_to_private(bytes).i8[i]);
}
#endif

#ifndef _mm512_cvtepu16_epi32
static inline __m512i _mm512_cvtepu16_epi32(__m256i shorts) {
    return LANE_BY_LANE(uint32_t, 16, simde__m256i_to_private(shorts).u16[i]);
}
#endif

#ifndef _mm512_cvtepi32_ps
static inline __m512 _mm512_cvtepi32_ps(__m512i integers) {
    return (__m512)LANE_BY_LANE(float, 16, (float)simde__m512i_to_private(integers).i32[i]);
}
#endif

#ifndef _mm512_cmpeq_epi16_mask
static inline uint32_t _mm512_cmpeq_epi16_mask(__m512i a, __m512i b) {
    uint32_t mask = 0;
    for (int i = 0; i < 32; i++)
        mask |= (uint32_t)(simde__m512i_to_private(a).i16[i] == simde__m512i_to_private(b).i16[i])
                << i;
    return mask;
}
#endif

// SIMDe's rounds twice, and the CPU's once.
#undef _mm512_fmadd_ps
static inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    return (__m512)LANE_BY_LANE(float, 16, __builtin_fmaf(a[i], b[i], c[i]));
}
