// Reads a block of quantized weights, in each format's own layout in a GGUF file.
#pragma once

#include "formats.h"

enum { HALF_BLOCK = BLOCK / 2 };

typedef struct {
    half factors[2];     // The superblock's factors for its scales and for its minimums.
    int8_t multiples[2]; // The scale's, and then the minimum's or the second group's.
    uint8_t codes[BLOCK];
} Block;

// From bytes that each hold codes i and i + 16.
INLINE void read_split_nibbles(Block *block, const uint8_t *bytes) {
    for (int i = 0; i < HALF_BLOCK; i++) {
        block->codes[i] = bytes[i] & 15;
        block->codes[i + HALF_BLOCK] = bytes[i] >> 4;
    }
}

// Adds `width` bits to each code, at `place`. They stand at `shift`, in a byte for each code.
INLINE void add_bits(Block *block, int place, int width, const uint8_t *bytes, int shift) {
    uint32_t codes[BLOCK / 4], words[BLOCK / 4];
    memcpy(codes, block->codes, BLOCK);
    memcpy(words, bytes, BLOCK);
    for (int i = 0; i < BLOCK / 4; i++)
        codes[i] |= (words[i] >> shift & 0x01010101u * ((1u << width) - 1)) << place;
    memcpy(block->codes, codes, BLOCK);
}

// The scale; an offset, if any; a word of fifth bits, if any; then split nibbles.
INLINE Block read_small_block(Format format, const uint8_t *file) {
    Block block = {0};
    memcpy(block.factors, file, factor_count(format) * sizeof(half));
    block.factors[1] ^= 0x8000; // The offset is added, and a minimum is subtracted.
    read_split_nibbles(&block, file + format.file_bytes - HALF_BLOCK);
    const uint8_t *fifth_bits = file + factor_count(format) * sizeof(half);
    for (int i = 0; format.bits == 5 && i < BLOCK; i++)
        block.codes[i] |= (fifth_bits[i / 8] >> i % 8 & 1) << 4;
    return block;
}

// The scale, then signed codes.
INLINE Block read_q8_0(const uint8_t *file) {
    Block block = {0};
    memcpy(block.factors, file, sizeof(half));
    for (int i = 0; i < BLOCK; i++) block.codes[i] = file[2 + i] ^ 128;
    return block;
}

// 16 bytes of multiples; bytes that each hold a code of four neighbouring blocks; the factors.
INLINE Block read_q2_k(const uint8_t *file, int index) {
    Block block = {0};
    memcpy(block.multiples, file + 2 * index, sizeof block.multiples);
    add_bits(&block, 0, 2, file + 16 + index / 4 * BLOCK, index % 4 * 2);
    memcpy(block.factors, file + 80, sizeof block.factors);
    return block;
}

// 32 bytes that hold a third bit for each block; codes as in Q2_K; the multiples' nibbles, and then
// their high pairs of bits; a factor.
INLINE Block read_q3_k(const uint8_t *file, int index) {
    Block block = {0};
    add_bits(&block, 2, 1, file, index);
    add_bits(&block, 0, 2, file + 32 + index / 4 * BLOCK, index % 4 * 2);
    for (int group = 2 * index; group < 2 * index + 2; group++) {
        int low = file[96 + group % 8] >> group / 8 * 4 & 15;
        int high = file[104 + group % 4] >> group / 4 * 2 & 3;
        block.multiples[group % 2] = (int8_t)((high << 4 | low) - 32);
    }
    memcpy(block.factors, file + 108, sizeof(half));
    return block;
}

// The factors; twelve bytes of 6-bit multiples; for Q5_K, 32 bytes that hold a fifth bit for each
// block; then bytes that each hold a code of two neighbouring blocks.
INLINE Block read_q4_k_or_q5_k(const uint8_t *file, int index, bool has_fifth_bits) {
    Block block = {0};
    memcpy(block.factors, file, sizeof block.factors);
    for (int which = 0; which < 2; which++) {
        // Blocks 0 to 3 have a byte each, whose spare bits go on top of a nibble for 4 to 7.
        int byte = file[4 + 4 * which + index % 4];
        int nibble = file[12 + index % 4] >> 4 * which & 15;
        block.multiples[which] = (int8_t)(index < 4 ? byte & 63 : byte >> 6 << 4 | nibble);
    }
    if (has_fifth_bits) add_bits(&block, 4, 1, file + 16, index);
    add_bits(&block, 0, 4, file + (has_fifth_bits ? 48 : 16) + index / 2 * BLOCK, index % 2 * 4);
    return block;
}

// 128 bytes of nibbles and 64 of high pairs of bits, both by fours of blocks; 16 scales; a factor.
INLINE Block read_q6_k(const uint8_t *file, int index) {
    Block block = {0};
    int four = index / 4, place = index % 4;
    add_bits(&block, 0, 4, file + (2 * four + place % 2) * BLOCK, place / 2 * 4);
    add_bits(&block, 4, 2, file + 128 + four * BLOCK, 2 * place);
    memcpy(block.multiples, file + 192 + 2 * index, sizeof block.multiples);
    memcpy(block.factors, file + 208, sizeof(half));
    return block;
}

// A factor; the multiples' high pairs of bits, and then their nibbles; each block's split nibbles.
INLINE Block read_iq4_xs(const uint8_t *file, int index) {
    Block block = {0};
    memcpy(block.factors, file, sizeof(half));
    int high = file[2 + index / 4] >> index % 4 * 2 & 3;
    int low = file[4 + index / 2] >> index % 2 * 4 & 15;
    block.multiples[0] = (int8_t)((high << 4 | low) - 32);
    read_split_nibbles(&block, file + 8 + index * HALF_BLOCK);
    return block;
}

// The exponent, then split nibbles.
INLINE Block read_mxfp4(const uint8_t *file) {
    Block block = {.multiples = {(int8_t)file[0]}};
    read_split_nibbles(&block, file + 1);
    return block;
}

INLINE Block read_block(FormatId id, const uint8_t *superblock, int index) {
    switch (id) {
    case Q8_0: return read_q8_0(superblock);
    case Q2_K: return read_q2_k(superblock, index);
    case Q3_K: return read_q3_k(superblock, index);
    case Q4_K: return read_q4_k_or_q5_k(superblock, index, false);
    case Q5_K: return read_q4_k_or_q5_k(superblock, index, true);
    case Q6_K: return read_q6_k(superblock, index);
    case IQ4_XS: return read_iq4_xs(superblock, index);
    case MXFP4: return read_mxfp4(superblock);
    default: return read_small_block(formats[id], superblock);
    }
}
