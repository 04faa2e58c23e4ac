// Matrix multiplication, a panel of weights by a tile of rows at a time.
//
// A lane is an output, so nothing is summed across lanes, and each output adds up its blocks in
// order. Threads divide the outputs and the rows, never a sum.
#pragma once

#include "floats.h"
#include "quantized.h"

enum { PREFETCH_BYTES = 8192 }; // How far ahead of its use a block is prefetched.

// The prepared inputs are laid out as they are read: by tile, then block, then row.
INLINE InputBlock *inputs_of(const Matmul *matmul, Tile tile) {
    return matmul->prepared + (size_t)tile.first * block_count(matmul->weights);
}

INLINE void prepare_block(Format format, const float *row, int block, int length, InputBlock *out) {
    const int first = block * block_length(format);
    if (!is_float(format)) {
        round_block(format, row + first, out);
    } else if (first + FLOAT_BLOCK <= length) {
        memcpy(out->values, row + first, sizeof out->values);
    } else {
        for (int i = 0; i < FLOAT_BLOCK; i++)
            out->values[i] = first + i < length ? row[first + i] : 0;
    }
}

// A row's prepared blocks.
typedef struct {
    InputBlock *first;
    size_t stride;
} RowBlocks;

INLINE RowBlocks blocks_of(const Matmul *matmul, int row) {
    const Place place = matmul->tiling->places[row];
    const Tile tile = matmul->tiling->tiles[place.tile];
    return (RowBlocks){inputs_of(matmul, tile) + place.index, tile.rows};
}

// An input that several experts share is rounded once, and copied to the tiles of the others.
INLINE void prepare_as(Format format, const Matmul *matmul, Thread thread) {
    const int blocks = block_count(matmul->weights), copies = rows_per_input(&matmul->rows);
    const Range share = share_of(input_count(&matmul->rows) * blocks, thread);
    for (int input = share.first / blocks; input * blocks < share.end; input++) {
        const int first = larger(share.first - input * blocks, 0);
        const int end = smaller(share.end - input * blocks, blocks);
        const float *row = input_of(&matmul->rows, input * copies);
        const RowBlocks own = blocks_of(matmul, input * copies);
        for (int block = first; block < end; block++)
            prepare_block(format, row, block, matmul->weights->inputs,
                          own.first + block * own.stride);
        for (int copy = 1; copy < copies; copy++) {
            const RowBlocks other = blocks_of(matmul, input * copies + copy);
            for (int block = first; block < end; block++)
                other.first[block * other.stride] = own.first[block * own.stride];
        }
    }
}

INLINE void multiply_tile(FormatId id, const uint8_t *panel, int blocks, const InputBlock *inputs,
                          int rows, float (*sums)[PANEL]) {
    const Format format = formats[id];
    for (int block = 0; block < blocks; block++, inputs += rows) {
        const uintptr_t ahead = (uintptr_t)panel + block_offset(format, block) + PREFETCH_BYTES;
        UNROLLED
        for (size_t line = 0; line <= block_bytes(format); line += CACHE_LINE)
            __builtin_prefetch((const void *)(ahead + line));
        if (is_float(format))
            add_float_block(id, panel + block_offset(format, block), inputs, rows, sums);
        else
            add_quantized_block(format, panel, block, inputs, rows, sums);
    }
}

INLINE void multiply_as(FormatId id, const Matmul *matmul, Thread thread) {
    const Weights *weights = matmul->weights;
    const int panels = panels_for(weights->outputs);
    Tasks tasks = {matmul->counters, matmul->tiling->count * panels, thread, 0};
    for (int task; (task = next_task(&tasks)) >= 0;) {
        const Tile tile = matmul->tiling->tiles[task / panels];
        const int panel = task % panels, lanes = smaller(PANEL, weights->outputs - panel * PANEL);
        _Alignas(CACHE_LINE) float sums[MOST_TILE_ROWS][PANEL];
        memset(sums, 0, tile.rows * sizeof *sums);
        multiply_tile(id, weights->panels + (tile.matrix * panels + panel) * panel_bytes(weights),
                      block_count(weights), inputs_of(matmul, tile), tile.rows, sums);
        for (int i = 0; i < tile.rows; i++) {
            const size_t row = matmul->tiling->order[tile.first + i];
            float *output = matmul->output + row * weights->outputs + panel * PANEL;
            if (lanes == PANEL) // A constant size needs no call.
                memcpy(output, sums[i], sizeof *sums);
            else
                memcpy(output, sums[i], lanes * sizeof(float));
        }
    }
}

// Each format gets its own copy of the two algorithms, with that format as a constant.
#define SPECIALIZE(id)                                                                             \
    static void prepare_##id(const Matmul *m, Thread t) { prepare_as(formats[id], m, t); }         \
    static void multiply_##id(const Matmul *m, Thread t) { multiply_as(id, m, t); }
EACH_FORMAT(SPECIALIZE)

#define PAIR(id) {prepare_##id, multiply_##id},
static const struct {
    void (*prepare)(const Matmul *, Thread), (*multiply)(const Matmul *, Thread);
} by_format[] = {EACH_FORMAT(PAIR)};

static void prepare_inputs(const Matmul *matmul, Thread thread) {
    by_format[matmul->weights->format].prepare(matmul, thread);
}

static void multiply(const Matmul *matmul, Thread thread) {
    by_format[matmul->weights->format].multiply(matmul, thread);
}
