// Any other CPU. This layer cannot multiply bytes, so it leaves matmuls to llama.cpp.
#pragma once

#define LANES 4
#define TILE_QUERIES 6
#define FUSED false

#include "types.h"

INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) { return a * b + c; }

INLINE vfloat maximum(vfloat a, vfloat b) {
    vint first = a > b;
    return (vfloat)((first & (vint)a) | (~first & (vint)b));
}

INLINE vfloat load_halves(const half *address) {
    vword bits = {address[0], address[1], address[2], address[3]};
    vword size = bits & 0x7fff;
    vword finite = (vword)((vfloat)(size << 13) * 0x1p112f); // The two exponents' biases differ.
    return (vfloat)((bits ^ size) << 16 | finite | ((vword)(size >= 0x7c00) & 0x7f800000));
}

INLINE vhalf maximum_integers(vhalf a, vhalf b) { return (a & (a > b)) | (b & (a <= b)); }

INLINE vhalf gather_eights(const half *start, UNUSED size_t stride) {
    vhalf eight;
    memcpy(&eight, start, sizeof eight);
    return eight;
}

INLINE vhalf zip_low(vhalf a, vhalf b) {
    return (vhalf){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
}

INLINE vhalf zip_high(vhalf a, vhalf b) {
    return (vhalf){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}

INLINE uint32_t equal_bits(vhalf halves, int16_t value) {
    uint32_t bits = 0;
    for (int lane = 0; lane < HALF_LANES; lane++) bits |= (uint32_t)(halves[lane] == value) << lane;
    return bits;
}
