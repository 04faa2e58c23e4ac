// Weights as the matmul reads them: interleaved, so that each 32-bit lane of a vector is an output.
//
// A panel is 32 outputs, by all the inputs. A panel of quantized weights is a run of superblocks:
//
//     half factors[0 to 2][PANEL]
//     for each block:  int8_t multiples[0 to 2][PANEL]
//                      uint32_t lines[bits][PANEL]
//
// A block is eight steps, and a step is four codes of each output, one in each byte of its word.
// Narrow codes share their lines with other steps, so a panel is about as large as in the file.
//
// A panel of floats is weights[inputs][PANEL], padded with zeros to a whole block.
#pragma once

#include "formats.h"

enum { PANEL = 32, STEPS = BLOCK / 4, LINE_BYTES = PANEL * 4 };

// A stack of matrices of one shape, such as a layer's experts. Most stacks have just one.
typedef struct {
    FormatId format;
    int matrices, outputs, inputs;
    uint8_t *panels; // One matrix after another.
} Weights;

// The position of some of the bits of a step's codes.
typedef struct {
    int line, shift;
    uint32_t mask;
} Field;

// A code is a low field of 2, 4 or 8 bits, and a high field with the rest of its bits, if any.
INLINE int low_bits(Format format) { return format.bits == 8 ? 8 : format.bits >= 4 ? 4 : 2; }

INLINE Field field_of(int first_line, int width, int step) {
    return (Field){first_line + step * width / 8, step * width % 8,
                   0x01010101u * ((1u << width) - 1)};
}

INLINE Field low_field(Format format, int step) { return field_of(0, low_bits(format), step); }

INLINE Field high_field(Format format, int step) {
    return field_of(low_bits(format), format.bits - low_bits(format), step);
}

INLINE bool has_high_field(Format format) { return format.bits > low_bits(format); }
INLINE size_t factors_bytes(Format format) { return factor_count(format) * sizeof(half) * PANEL; }
INLINE size_t multiples_bytes(Format format) { return (size_t)multiple_count(format) * PANEL; }

INLINE size_t block_bytes(Format format) {
    return multiples_bytes(format) + (size_t)format.bits * block_length(format) / 8 * PANEL;
}

// From the start of a panel to the factors of a block's superblock.
INLINE size_t factors_offset(Format format, unsigned block) {
    const unsigned blocks = blocks_per_superblock(format);
    return block / blocks * (factors_bytes(format) + blocks * block_bytes(format));
}

INLINE size_t block_offset(Format format, unsigned block) {
    return factors_offset(format, block) + factors_bytes(format) +
           block % blocks_per_superblock(format) * block_bytes(format);
}

INLINE int block_count(const Weights *weights) {
    const int length = block_length(formats[weights->format]);
    return (weights->inputs + length - 1) / length;
}

INLINE int panels_for(int outputs) { return (outputs + PANEL - 1) / PANEL; }

INLINE size_t panel_bytes(const Weights *weights) {
    return factors_offset(formats[weights->format], block_count(weights));
}

// The position of a panel's first output among the rows of all the matrices in the file.
INLINE size_t first_file_row(const Weights *weights, int panel) {
    const int panels = panels_for(weights->outputs);
    return (size_t)(panel / panels) * weights->outputs + panel % panels * PANEL;
}

// Fills one panel, which must be zeroed, from the weights as they are laid out in the file. The
// panels of all the matrices are numbered together.
void pack(const Weights *weights, int panel, const uint8_t *file);

// The weights of one output of the first matrix, as floats. A tied embedding is read this way.
void unpack_row(const Weights *weights, int output, float *row);
