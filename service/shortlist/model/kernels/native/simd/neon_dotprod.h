// 64-bit Arm with the dot product extension.
#pragma once

#include <arm_neon.h>

#define LANES 4
#define TILE_QUERIES 12
#define FUSED true
#define STRIP 4
#define STRIP_ROWS 4
#define SIGNED_WEIGHTS true
#define PAIRS_SATURATE false

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vfloat maximum(vfloat a, vfloat b) { return vmaxq_f32(a, b); }

INLINE vfloat load_halves(const half *address) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(address)));
}

INLINE vhalf maximum_integers(vhalf a, vhalf b) { return vmaxq_s16(a, b); }

INLINE vhalf gather_eights(const half *start, UNUSED size_t stride) {
    return (vhalf)vld1q_u16(start);
}

INLINE vhalf zip_low(vhalf a, vhalf b) { return vzip1q_s16(a, b); }
INLINE vhalf zip_high(vhalf a, vhalf b) { return vzip2q_s16(a, b); }

INLINE uint32_t equal_bits(vhalf halves, int16_t value) {
    return (uint32_t)vaddvq_s16((halves == value) & (vhalf){1, 2, 4, 8, 16, 32, 64, 128});
}

INLINE vint load_bytes(const int8_t *address) {
    int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(load_word(address)));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

INLINE void store_bytes(int8_t *address, vint values) {
    const int16x4_t shorts = vmovn_s32(values);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
    memcpy(address, &bytes, LANES);
}

INLINE vword load_shorts(const uint16_t *address) { return vmovl_u16(vld1_u16(address)); }

INLINE vword look_up(const uint8_t *table, vword codes) {
    return (vword)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)codes);
}

INLINE vint dot(vint sums, vword weights, const int8_t *inputs, int step, UNUSED int32_t multiplier,
                UNUSED int bits) {
    const int8x16_t four_steps = vld1q_s8(inputs + step / 4 * 16);
    switch (step % 4) { // The lane must be a literal.
    case 0: sums = vdotq_laneq_s32(sums, (int8x16_t)weights, four_steps, 0); break;
    case 1: sums = vdotq_laneq_s32(sums, (int8x16_t)weights, four_steps, 1); break;
    case 2: sums = vdotq_laneq_s32(sums, (int8x16_t)weights, four_steps, 2); break;
    default: sums = vdotq_laneq_s32(sums, (int8x16_t)weights, four_steps, 3);
    }
    return sums;
}

INLINE uint32_t start_dots(uint32_t first, uint32_t second, UNUSED int bits) {
    return first + second;
}
INLINE vint end_dots(vint sums, UNUSED int bits) { return sums; }
