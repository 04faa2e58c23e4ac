// Attention's passes over one segment. Each fetches a cell once for all the queries that see it.
#pragma once

#include "tree.h"

enum {
    WIDTH = 2 * LANES, // Of a tile: cells when scoring, and dimensions when summing values.
    VALUE_CELLS = 64,  // In a tile of values.
    CELLS_AHEAD = 16,  // How far ahead of its use a cell is asked for.
};

// Floats, a row for each query.
typedef struct {
    float *data;
    size_t stride;
} Table;

INLINE float *row_of(Table table, int query) { return table.data + query * table.stride; }
INLINE Table from_column(Table table, int column) { return (Table){table.data + column, table.stride}; }

// The keys or the values of one KV head.
typedef struct {
    const half *data;
    size_t stride;
    int size;
} Cache;

// Beyond the segment's end, its last cell stands in.
INLINE const half *cell_at(Cache cache, Segment segment, int index) {
    return cache.data + segment.cells[smaller(index, segment.count - 1)] * cache.stride;
}

INLINE const half *fetch_cell(Cache cache, Segment segment, int index) {
    const half *later = cell_at(cache, segment, index + CELLS_AHEAD);
    for (int i = 0; i < cache.size; i += CACHE_LINE / sizeof(half)) __builtin_prefetch(later + i);
    return cell_at(cache, segment, index);
}

// Scores start from nothing, and sums of values go on from where they were.
typedef enum { SCORES, VALUES } Pass;

INLINE vfloat add_term(Pass pass, vfloat factor, vfloat vector, vfloat sum) {
    // A sum of values must never round a tie: see weigh(). Unfused, it is the product that counts.
    if (pass == VALUES && !FUSED) return sum + (vfloat)((vint)(factor * vector) | 1);
    return multiply_add(factor, vector, sum);
}

// For `count` queries, in registers: out[query] += factors[query][i] * tile[i], with i in order.
INLINE void sum_in_registers(Pass pass, int count, Table factors, const float (*tile)[WIDTH],
                             int depth, Table out, int first) {
    vfloat sums[TILE_QUERIES][2];
    UNROLLED for (int q = 0; q < count; q++) {
        UNROLLED for (int v = 0; v < 2; v++)
            sums[q][v] = pass == SCORES ? splat(0) : load(row_of(out, first + q) + v * LANES);
    }
    for (int i = 0; i < depth; i++) {
        vfloat left = load(tile[i]), right = load(tile[i] + LANES);
        UNROLLED for (int q = 0; q < count; q++) {
            vfloat factor = splat(row_of(factors, first + q)[i]);
            sums[q][0] = add_term(pass, factor, left, sums[q][0]);
            sums[q][1] = add_term(pass, factor, right, sums[q][1]);
        }
    }
    UNROLLED for (int q = 0; q < count; q++) {
        UNROLLED for (int v = 0; v < 2; v++) store(row_of(out, first + q) + v * LANES, sums[q][v]);
    }
}

INLINE void sum_tile(Pass pass, Range queries, Table factors, const float (*tile)[WIDTH], int depth,
                     Table out) {
    int query = queries.first;
    static const int counts[] = {TILE_QUERIES, 6, 4, 3, 2, 1};
    UNROLLED for (int kind = TILE_QUERIES == 6; kind < 6; kind++) {
        for (; query + counts[kind] <= queries.end; query += counts[kind])
            sum_in_registers(pass, counts[kind], factors, tile, depth, out, query);
    }
}

// tile[i][c] = keys[c][offset + i], for eight values of i.
INLINE void transpose_eight(const half *const *keys, int offset, float (*tile)[WIDTH]) {
    vhalf rows[8], zipped[8];
    UNROLLED for (int c = 0; c < 8; c++) rows[c] = gather_eights(keys + c, offset);
    UNROLLED for (int round = 0; round < 3; round++) {
        UNROLLED for (int c = 0; c < 4; c++) {
            zipped[2 * c] = zip_low(rows[c], rows[c + 4]);
            zipped[2 * c + 1] = zip_high(rows[c], rows[c + 4]);
        }
        UNROLLED for (int c = 0; c < 8; c++) rows[c] = zipped[c];
    }
    UNROLLED for (int i = 0; i < 8; i++) store_as_floats(tile[i], rows[i]);
}

// A lane is a cell, so a score is summed in the order of its dimensions wherever its cell lies.
// It writes up to WIDTH - 1 scores beyond the segment's. The keys must have 8 dimensions or more.
static void score_segment(Cache keys, Segment segment, Table queries, float (*tile)[WIDTH],
                          Table scores) {
    for (int first = 0; first < segment.count; first += WIDTH) {
        const half *cells[WIDTH];
        for (int c = 0; c < WIDTH; c++) cells[c] = fetch_cell(keys, segment, first + c);
        for (int offset = 0; offset < keys.size; offset += 8) {
            int start = smaller(offset, keys.size - 8);
            transpose_eight(cells, start, tile + start);
        }
        sum_tile(SCORES, segment.queries, queries, (const float(*)[WIDTH])tile, keys.size,
                 from_column(scores, segment.place + first));
    }
}

// The largest size of any number among the segment's values. Infinite if one is not finite.
static float largest_value(Cache values, Segment segment) {
    vhalf exponents = {0};
    for (int index = 0; index < segment.count; index++) {
        const half *cell = fetch_cell(values, segment, index);
        for (int i = 0; i < values.size; i += HALF_LANES) {
            vhalf sizes = load_some_halves(cell + i, values.size - i) & 0x7fff;
            vhalf larger = sizes > exponents;
            exponents = (larger & sizes) | (~larger & exponents);
        }
    }
    half largest[LANES] = {0};
    for (int lane = 0; lane < HALF_LANES; lane++)
        if (exponents[lane] > largest[0]) largest[0] = (half)smaller(exponents[lane], 0x7c00);
    return load_halves(largest)[0];
}

// A lane is a dimension. Each row of `sums` is a whole number of WIDTHs.
static void add_values(Cache values, Segment segment, Table weights, Table sums) {
    for (int first = 0; first < segment.count; first += VALUE_CELLS) {
        const int count = smaller(VALUE_CELLS, segment.count - first);
        const half *cells[VALUE_CELLS];
        for (int c = 0; c < count; c++) cells[c] = fetch_cell(values, segment, first + c);
        for (int i = 0; i < values.size; i += WIDTH) {
            _Alignas(CACHE_LINE) float tile[VALUE_CELLS][WIDTH];
            for (int c = 0; c < count; c++)
                store_as_floats(tile[c], load_some_halves(cells[c] + i, values.size - i));
            sum_tile(VALUES, segment.queries, from_column(weights, segment.place + first),
                     (const float(*)[WIDTH])tile, count, from_column(sums, i));
        }
    }
}
