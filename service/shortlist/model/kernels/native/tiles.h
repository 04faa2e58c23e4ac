// Groups a matmul's input rows by the matrix that they meet, so that each matrix is read once for
// many rows. The grouping affects only speed: no sum depends on it.
#pragma once

#include "scalars.h"

// Few enough that a panel's sums and a block's inputs stay in L1. A usual tile is a whole number of
// strips, and its inputs do not compete for one set of the cache, as those of 64 rows would. A
// matrix's last tile may be larger, so that none is left with only a few rows.
enum { USUAL_TILE_ROWS = 60, MOST_TILE_ROWS = 89 };

// A grid of input rows, numbered by outer and then inner. The strides count elements.
//
// For experts, outer is the batch token, inner is one of that token's choices, and an inner stride
// of 0 gives each chosen expert the same input. With no choices, the matrices take equal parts of
// the outer dimension.
typedef struct {
    int outer, inner, matrices;
    const float *data;
    size_t outer_stride, inner_stride;
    const int32_t *choices; // [outer][inner]: each row's matrix. May be NULL.
    size_t choices_stride;
} Rows;

INLINE int row_count(const Rows *rows) { return rows->outer * rows->inner; }

// How many adjacent rows have the same input.
INLINE int rows_per_input(const Rows *rows) { return rows->inner_stride ? 1 : rows->inner; }

INLINE int input_count(const Rows *rows) {
    return rows->inner_stride ? row_count(rows) : rows->outer;
}

INLINE const float *input_of(const Rows *rows, int row) {
    return rows->data + row / rows->inner * rows->outer_stride +
           row % rows->inner * rows->inner_stride;
}

// Rows that meet one matrix. They are order[first] and those after it.
typedef struct {
    int matrix, first, rows;
} Tile;

// A row's tile, and its index among that tile's rows.
typedef struct {
    int tile, index;
} Place;

typedef struct {
    int count;
    Tile *tiles;
    int *order;    // The rows, by tile.
    Place *places; // Where each row is.
} Tiling;

size_t tiling_bytes(const Rows *rows);

// The tiling is at the start of `memory`, which must have tiling_bytes().
const Tiling *tile_rows(const Rows *rows, void *memory);
