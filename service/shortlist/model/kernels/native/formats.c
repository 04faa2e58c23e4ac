#include "formats.h"

#include <string.h>

enum { HALF_BLOCK = BLOCK / 2 };

// The scale; for Q5_0 a word of fifth bits; then bytes that each hold codes i and i + 16.
static Block read_q4_0_or_q5_0(const uint8_t *file, bool has_fifth_bits) {
    Block block = {0};
    uint32_t fifth_bits = 0;
    memcpy(block.factors, file, sizeof(half));
    if (has_fifth_bits) memcpy(&fifth_bits, file + 2, sizeof fifth_bits);
    const uint8_t *nibbles = file + (has_fifth_bits ? 6 : 2);
    for (int i = 0; i < HALF_BLOCK; i++) {
        block.codes[i] = nibbles[i] & 15;
        block.codes[i + HALF_BLOCK] = nibbles[i] >> 4;
    }
    for (int i = 0; has_fifth_bits && i < BLOCK; i++) block.codes[i] |= (fifth_bits >> i & 1) << 4;
    return block;
}

// The factors; twelve bytes of 6-bit multiples; for Q5_K, 32 bytes that hold a fifth bit for each
// block; then bytes that each hold a code of two neighbouring blocks.
static Block read_q4_k_or_q5_k(const uint8_t *file, int index, bool has_fifth_bits) {
    Block block;
    memcpy(block.factors, file, sizeof block.factors);
    for (int which = 0; which < 2; which++) {
        // Blocks 0 to 3 have a byte each, whose spare bits go on top of a nibble for 4 to 7.
        int byte = file[4 + 4 * which + index % 4];
        int nibble = file[12 + index % 4] >> 4 * which & 15;
        block.multiples[which] = (int8_t)(index < 4 ? byte & 63 : byte >> 6 << 4 | nibble);
    }
    const uint8_t *fifth_bits = file + 16;
    const uint8_t *nibbles = file + (has_fifth_bits ? 48 : 16) + index / 2 * BLOCK;
    for (int i = 0; i < BLOCK; i++) {
        int high = has_fifth_bits ? fifth_bits[i] >> index & 1 : 0;
        block.codes[i] = (uint8_t)(high << 4 | (nibbles[i] >> index % 2 * 4 & 15));
    }
    return block;
}

// 128 bytes of nibbles and 64 of high pairs of bits, both by fours of blocks; 16 scales; a factor.
static Block read_q6_k(const uint8_t *file, int index) {
    Block block = {0};
    int four = index / 4, place = index % 4;
    const uint8_t *nibbles = file + (2 * four + place % 2) * BLOCK;
    const uint8_t *pairs = file + 128 + four * BLOCK;
    for (int i = 0; i < BLOCK; i++) {
        int high = pairs[i] >> 2 * place & 3;
        block.codes[i] = (uint8_t)(high << 4 | (nibbles[i] >> place / 2 * 4 & 15));
    }
    memcpy(block.multiples, file + 192 + 2 * index, sizeof block.multiples);
    memcpy(block.factors, file + 208, sizeof(half));
    return block;
}

// The scale, then signed codes.
static Block read_q8_0(const uint8_t *file) {
    Block block = {0};
    memcpy(block.factors, file, sizeof(half));
    for (int i = 0; i < BLOCK; i++) block.codes[i] = file[2 + i] ^ 128;
    return block;
}

Block read_block(FormatId format, const uint8_t *superblock, int index) {
    switch (format) {
    case Q4_0: return read_q4_0_or_q5_0(superblock, false);
    case Q5_0: return read_q4_0_or_q5_0(superblock, true);
    case Q4_K: return read_q4_k_or_q5_k(superblock, index, false);
    case Q5_K: return read_q4_k_or_q5_k(superblock, index, true);
    case Q6_K: return read_q6_k(superblock, index);
    default: return read_q8_0(superblock);
    }
}
