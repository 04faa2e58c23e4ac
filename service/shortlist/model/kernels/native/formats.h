// The GGUF formats that the matmul kernels support, described in common terms.
//
// A quantized weight is scale * (level - zero) - minimum. Its level is the unsigned code in the
// file, or that code's entry in a table. A block of 32 weights is one or two groups, and each group
// has a scale and a minimum of its own.
#pragma once

#include "scalars.h"

enum { BLOCK = 32, FLOAT_BLOCK = 16 };

// clang-format off
#define EACH_FORMAT(DO)                                                                            \
    DO(Q4_0) DO(Q4_1) DO(Q5_0) DO(Q5_1) DO(Q8_0) DO(Q2_K) DO(Q3_K) DO(Q4_K) DO(Q5_K) DO(Q6_K)      \
    DO(IQ4_NL) DO(IQ4_XS) DO(MXFP4) DO(F16) DO(BF16) DO(F32)
// clang-format on

#define LISTED(name) name,
typedef enum { EACH_FORMAT(LISTED) FORMATS } FormatId;

// Where a group's scale and minimum come from.
typedef enum {
    FACTORS,   // The block has a half for each.
    MULTIPLES, // A superblock has a half for each, and the group has a signed byte to multiply it.
    NIBBLES,   // The same, but the two multiples share a byte, the scale's in the low four bits.
    EXPONENT,  // The block has a byte e, and its scale is 2^(e - 128).
    UNSCALED,  // The weights are floats.
} Scaling;

typedef struct {
    int gguf_type;
    int file_bytes; // Bytes per superblock in the file, or per float.
    Scaling scaling;
    int groups; // Groups per block.
    int bits;   // Bits per code, or per float.
    int zero;
    bool has_minimum;
    const uint8_t *table; // The level of each code, or NULL.
} Format;

static const uint8_t iq4_levels[16] = {1,   24,  45,  63,  79,  93,  106, 118,
                                       129, 141, 153, 166, 181, 197, 217, 241};
static const uint8_t fp4_levels[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                       16, 15, 14, 13, 12, 10, 8,  4};

static const Format formats[FORMATS] = {
    [Q4_0] = {2, 18, FACTORS, .groups = 1, .bits = 4, .zero = 8},
    [Q4_1] = {3, 20, FACTORS, .groups = 1, .bits = 4, .has_minimum = true},
    [Q5_0] = {6, 22, FACTORS, .groups = 1, .bits = 5, .zero = 16},
    [Q5_1] = {7, 24, FACTORS, .groups = 1, .bits = 5, .has_minimum = true},
    [Q8_0] = {8, 34, FACTORS, .groups = 1, .bits = 8, .zero = 128},
    [Q2_K] = {10, 84, NIBBLES, .groups = 2, .bits = 2, .has_minimum = true},
    [Q3_K] = {11, 110, MULTIPLES, .groups = 2, .bits = 3, .zero = 4},
    [Q4_K] = {12, 144, MULTIPLES, .groups = 1, .bits = 4, .has_minimum = true},
    [Q5_K] = {13, 176, MULTIPLES, .groups = 1, .bits = 5, .has_minimum = true},
    [Q6_K] = {14, 210, MULTIPLES, .groups = 2, .bits = 6, .zero = 32},
    [IQ4_NL] = {20, 18, FACTORS, .groups = 1, .bits = 4, .zero = 128, .table = iq4_levels},
    [IQ4_XS] = {23, 136, MULTIPLES, .groups = 1, .bits = 4, .zero = 128, .table = iq4_levels},
    [MXFP4] = {39, 17, EXPONENT, .groups = 1, .bits = 4, .zero = 16, .table = fp4_levels},
    [F16] = {1, 2, UNSCALED, .bits = 16},
    [BF16] = {30, 2, UNSCALED, .bits = 16},
    [F32] = {0, 4, UNSCALED, .bits = 32},
};

INLINE bool is_float(Format format) { return format.scaling == UNSCALED; }
INLINE int block_length(Format format) { return is_float(format) ? FLOAT_BLOCK : BLOCK; }

INLINE int blocks_per_superblock(Format format) {
    return format.scaling == MULTIPLES || format.scaling == NIBBLES ? 8 : 1;
}

// The weights that `file_bytes` hold.
INLINE int superblock_length(Format format) {
    return is_float(format) ? 1 : BLOCK * blocks_per_superblock(format);
}

// Halves per superblock.
INLINE int factor_count(Format format) {
    return format.scaling == EXPONENT || is_float(format) ? 0 : 1 + format.has_minimum;
}

// The bytes per block that hold multiples, or the exponent.
INLINE int multiple_count(Format format) {
    if (format.scaling == FACTORS) return 0;
    return format.groups + (format.scaling == MULTIPLES && format.has_minimum);
}

// A table's zero is the middle of its range.
INLINE int level_bits(Format format) {
    return format.table ? __builtin_ctz(format.zero) + 1 : format.bits;
}
