// Weights as the matmul reads them: interleaved, so that each 32-bit lane of a vector is an output.
//
// A panel is 32 outputs, by all the inputs. It is a run of superblocks, each of them
//
//     half factors[1 or 2][PANEL]
//     for each block:  int8_t multiples[2][PANEL], in the K formats
//                      uint32_t lines[bits][PANEL]
//
// A block is eight steps, and a step is four codes of each output, one in each byte of its word.
// Narrow codes share their lines with other steps, so a panel is about as large as in the file.
#pragma once

#include <stddef.h>

#include "formats.h"

enum { PANEL = 32, STEPS = BLOCK / 4, LINE_BYTES = PANEL * 4 };

typedef struct {
    FormatId format;
    int outputs, inputs;
    uint8_t *panels;
} Matrix;

// The position of some of the bits of a step's codes.
typedef struct {
    int line, shift;
    uint32_t mask;
} Field;

// The low four bits of a narrow code, or the whole of a byte.
INLINE Field low_field(Format format, int step) {
    if (format.bits == 8) return (Field){step, 0, 0xffffffff};
    return (Field){step / 2, step % 2 * 4, 0x0f0f0f0f};
}

// The bits from the fifth up. Only for codes of 5 or 6 bits.
INLINE Field high_field(Format format, int step) {
    int width = format.bits - 4;
    return (Field){4 + step * width / 8, step * width % 8, 0x01010101u * ((1u << width) - 1)};
}

INLINE bool has_high_field(Format format) { return format.bits == 5 || format.bits == 6; }
INLINE size_t factors_bytes(Format format) { return (format.has_minimum ? 4 : 2) * PANEL; }
INLINE size_t multiples_bytes(Format format) { return format.blocks > 1 ? 2 * PANEL : 0; }

INLINE size_t block_bytes(Format format) {
    return multiples_bytes(format) + (size_t)format.bits * LINE_BYTES;
}

// From the start of a panel to the factors of a block's superblock.
INLINE size_t factors_offset(Format format, int block) {
    return block / format.blocks * (factors_bytes(format) + format.blocks * block_bytes(format));
}

INLINE size_t block_offset(Format format, int block) {
    return factors_offset(format, block) + factors_bytes(format) +
           block % format.blocks * block_bytes(format);
}

INLINE int panel_count(const Matrix *matrix) { return (matrix->outputs + PANEL - 1) / PANEL; }

INLINE size_t panel_bytes(const Matrix *matrix) {
    return factors_offset(formats[matrix->format], matrix->inputs / BLOCK);
}

// Fills the panels, which must be zeroed, from rows that are laid out as in the file.
void pack(const Matrix *matrix, const uint8_t *rows);

// The weights of one output, as floats. A tied embedding is read this way.
void unpack_row(const Matrix *matrix, int output, float *weights);
