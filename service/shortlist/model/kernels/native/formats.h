// The GGUF formats that the matmul kernels support, described in common terms.
//
// A weight is scale * (code - zero) - minimum. In the K formats, the scales and minimums of eight
// blocks are small integers, to be multiplied by the two factors of their superblock.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

typedef uint16_t half; // The bits of an IEEE binary16.

enum { BLOCK = 32, CACHE_LINE = 64 };

typedef enum { Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, FORMATS } FormatId;

typedef struct {
    int gguf_type;
    int file_bytes; // Bytes per superblock, in the file.
    int blocks;     // Blocks per superblock.
    int groups;     // Groups per block, each with a scale of its own.
    int bits;       // Bits per code. Codes are unsigned.
    int zero;
    bool has_minimum;
} Format;

static const Format formats[FORMATS] = {
    [Q8_0] = {8, .file_bytes = 34, .blocks = 1, .groups = 1, .bits = 8, .zero = 128},
    [Q4_0] = {2, .file_bytes = 18, .blocks = 1, .groups = 1, .bits = 4, .zero = 8},
    [Q5_0] = {6, .file_bytes = 22, .blocks = 1, .groups = 1, .bits = 5, .zero = 16},
    [Q4_K] = {12, .file_bytes = 144, .blocks = 8, .groups = 1, .bits = 4, .has_minimum = true},
    [Q5_K] = {13, .file_bytes = 176, .blocks = 8, .groups = 1, .bits = 5, .has_minimum = true},
    [Q6_K] = {14, .file_bytes = 210, .blocks = 8, .groups = 2, .bits = 6, .zero = 32},
};

typedef struct {
    half factors[2];     // The superblock's factors for its scales and for its minimums.
    int8_t multiples[2]; // K formats: the scale, and then the minimum or the second scale.
    uint8_t codes[BLOCK];
} Block;

// Reads one block of a superblock that is laid out as in the file.
Block read_block(FormatId format, const uint8_t *superblock, int index);
