// Attention's arithmetic: queries times a tile of keys, and weights times a tile of values.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum { WIDTH = 2 * LANES }; // A tile's width: cells for keys, and dimensions for values.

typedef float TileRow[WIDTH];

// Floats, with one row per query.
typedef struct {
    float *data;
    size_t stride;
} Table;

INLINE float *row_of(Table table, int query) { return table.data + query * table.stride; }
INLINE Table from_column(Table table, int column) {
    return (Table){table.data + column, table.stride};
}

// Scores start from zero, while sums of values accumulate across tiles.
typedef enum { SCORES, VALUES } Pass;

INLINE vfloat add_term(Pass pass, vfloat factor, vfloat vector, vfloat sum) {
    // A sum of values must never round a tie: see weigh(). Without FMA, each term gets the odd bit.
    if (pass == VALUES && !FUSED) return sum + (vfloat)((vint)(factor * vector) | 1);
    return multiply_add(factor, vector, sum);
}

// For `count` queries, in registers: out[query] += factors[query][i] * tile[i], with i in order.
INLINE void sum_in_registers(Pass pass, int count, Table factors, TileRow *tile, int depth,
                             Table out, int first) {
    vfloat sums[TILE_QUERIES][2];
    UNROLLED
    for (int q = 0; q < count; q++) {
        UNROLLED
        for (int v = 0; v < 2; v++)
            sums[q][v] = pass == SCORES ? splat(0) : load(row_of(out, first + q) + v * LANES);
    }
    for (int i = 0; i < depth; i++) {
        vfloat left = load(tile[i]), right = load(tile[i] + LANES);
        UNROLLED
        for (int q = 0; q < count; q++) {
            vfloat factor = splat(row_of(factors, first + q)[i]);
            sums[q][0] = add_term(pass, factor, left, sums[q][0]);
            sums[q][1] = add_term(pass, factor, right, sums[q][1]);
        }
    }
    UNROLLED
    for (int q = 0; q < count; q++) {
        UNROLLED
        for (int v = 0; v < 2; v++) store(row_of(out, first + q) + v * LANES, sums[q][v]);
    }
}

INLINE void sum_tile(Pass pass, Range queries, Table factors, TileRow *tile, int depth, Table out) {
    int query = queries.first;
    static const int counts[] = {TILE_QUERIES, 6, 4, 3, 2, 1};
    UNROLLED
    for (int kind = TILE_QUERIES == 6; kind < 6; kind++) {
        for (; query + counts[kind] <= queries.end; query += counts[kind])
            sum_in_registers(pass, counts[kind], factors, tile, depth, out, query);
    }
}
