// 64-bit Arm with the dot product extension.
#pragma once

#include <arm_neon.h>

#define LANES 4
#define TILE_QUERIES 12
#define FUSED true
#define STRIP 2
#define BYTE_ZERO 0

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vfloat maximum(vfloat a, vfloat b) { return vmaxq_f32(a, b); }

INLINE vfloat load_halves(const half *address) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(address)));
}

INLINE vhalf gather_eights(const half *const *rows, int offset) {
    return (vhalf)vld1q_u16(rows[0] + offset);
}

INLINE vhalf zip_low(vhalf a, vhalf b) { return vzip1q_s16(a, b); }
INLINE vhalf zip_high(vhalf a, vhalf b) { return vzip2q_s16(a, b); }

INLINE uint32_t equal_bits(vhalf halves, int16_t value) {
    return (uint32_t)vaddvq_s16((halves == value) & (vhalf){1, 2, 4, 8, 16, 32, 64, 128});
}

INLINE vfloat load_bytes(const int8_t *address) {
    int8x8_t bytes = vreinterpret_s8_s32(vdup_n_s32(load_word(address)));
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}

INLINE vint dot(vint start, const vword *weights, const int8_t *inputs, int steps, int bits) {
    (void)bits;
    _Pragma("GCC unroll 2") for (int step = 0; step < steps; step += 4) {
        int8x16_t four_steps = vld1q_s8(inputs + 4 * step);
        start = vdotq_laneq_s32(start, (int8x16_t)weights[step], four_steps, 0);
        start = vdotq_laneq_s32(start, (int8x16_t)weights[step + 1], four_steps, 1);
        start = vdotq_laneq_s32(start, (int8x16_t)weights[step + 2], four_steps, 2);
        start = vdotq_laneq_s32(start, (int8x16_t)weights[step + 3], four_steps, 3);
    }
    return start;
}
