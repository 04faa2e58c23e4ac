// Attention's two passes over a segment. Each fetches a cell once for all the queries that see it.
#pragma once

#include "tile.h"
#include "tree.h"

enum { VALUE_CELLS = 32 }; // Cells per tile of values.

// Up to MAX_QUERIES of a group's queries, which may span KV heads, and their working memory.
// A cell keeps its heads side by side, so going through several at once reads memory in order.
typedef struct {
    const Attention *attention;
    Range queries, kv_heads;
    int per_kv_head; // The whole group's queries per KV head.
    Table scaled_queries, scores, sums;
    half *cells;
    TileRow *tile;
} Batch;

// The queries of one KV head that see a segment, numbered from the batch's first. May be empty.
INLINE Range queries_of(const Batch *batch, Segment segment, int kv_head) {
    const int start = kv_head * batch->per_kv_head - batch->queries.first;
    return (Range){larger(start + segment.queries.first, 0),
                   smaller(start + segment.queries.end, batch->queries.end - batch->queries.first)};
}

// Returns a cell's vector, and prefetches the vector of the cell `ahead` places later.
INLINE const half *fetch(Heads heads, int kv_head, int size, Segment segment, int index,
                         int ahead) {
    const half *head = (const half *)heads.data + kv_head * heads.head_stride;
    if (index + ahead < segment.end_of_list - segment.cells) {
        const half *later = head + segment.cells[index + ahead] * heads.stride;
        for (int i = 0; i < size; i += CACHE_LINE / sizeof(half)) __builtin_prefetch(later + i);
    }
    return head + segment.cells[index] * heads.stride;
}

// tile[i][c] = keys[c * stride + i], for eight values of i.
INLINE void transpose_eight(const half *keys, size_t stride, TileRow *tile) {
    vhalf rows[8], zipped[8];
    UNROLLED
    for (int c = 0; c < 8; c++) rows[c] = gather_eights(keys + c * stride, 8 * stride);
    UNROLLED
    for (int round = 0; round < 3; round++) {
        UNROLLED
        for (int c = 0; c < 4; c++) {
            zipped[2 * c] = zip_low(rows[c], rows[c + 4]);
            zipped[2 * c + 1] = zip_high(rows[c], rows[c + 4]);
        }
        UNROLLED
        for (int c = 0; c < 8; c++) rows[c] = zipped[c];
    }
    UNROLLED
    for (int i = 0; i < 8; i++) store_as_floats(tile[i], rows[i]);
}

// A lane is a cell, so a score is summed in the order of its dimensions wherever its cell lies.
// The keys are copied first: in place, they may all fall in one set of the CPU's cache.
INLINE void load_keys(const Batch *batch, int kv_head, Segment segment, Range cells, int size) {
    const int padded = round_up(size, HALF_LANES);
    for (int c = cells.first; c < cells.first + WIDTH; c++) {
        const half *key =
            fetch(batch->attention->keys, kv_head, size, segment, smaller(c, cells.end - 1), WIDTH);
        for (int i = 0; i < size; i += HALF_LANES) {
            vhalf halves = load_some_halves(key + i, size - i);
            memcpy(batch->cells + (c - cells.first) * padded + i, &halves, sizeof halves);
        }
    }
    for (int i = 0; i < size; i += 8) transpose_eight(batch->cells + i, padded, batch->tile + i);
}

// Magnitudes are compared by their bits.
INLINE vhalf largest_values(const Batch *batch, int kv_head, Segment segment, Range cells,
                            vhalf largest, int size) {
    for (int c = cells.first; c < cells.end; c++) {
        const half *value = fetch(batch->attention->values, kv_head, size, segment, c, WIDTH);
        for (int i = 0; i < size; i += HALF_LANES)
            largest = maximum_integers(largest, load_some_halves(value + i, size - i) & 0x7fff);
    }
    return largest;
}

// Writes the scores, and up to WIDTH - 1 more beyond them. Raises each query's `largest` to the
// bits of the largest magnitude among the segment's values.
INLINE void score_segment(const Batch *batch, Segment segment, half *largest, int key_size,
                          int value_size) {
    const Range heads = batch->kv_heads;
    vhalf sizes[MAX_QUERIES];
    for (int head = heads.first; head < heads.end; head++) sizes[head - heads.first] = (vhalf){0};
    for (int first = 0; first < segment.count; first += WIDTH) {
        const Range cells = {first, smaller(first + WIDTH, segment.count)};
        for (int head = heads.first; head < heads.end; head++) {
            const Range queries = queries_of(batch, segment, head);
            if (queries.first >= queries.end) continue;
            load_keys(batch, head, segment, cells, key_size);
            sum_tile(SCORES, queries, batch->scaled_queries, batch->tile, key_size,
                     from_column(batch->scores, segment.place + first));
            vhalf *size = &sizes[head - heads.first];
            *size = largest_values(batch, head, segment, cells, *size, value_size);
        }
    }
    for (int head = heads.first; head < heads.end; head++) {
        int size = 0;
        for (int lane = 0; lane < HALF_LANES; lane++)
            size = larger(size, sizes[head - heads.first][lane]);
        const Range queries = queries_of(batch, segment, head);
        for (int q = queries.first; q < queries.end; q++)
            largest[q] = (half)larger(largest[q], size);
    }
}

// A lane is a dimension. Each row of the sums is a whole number of WIDTHs.
INLINE void add_values(const Batch *batch, Segment segment, int size) {
    for (int first = 0; first < segment.count; first += VALUE_CELLS) {
        const int count = smaller(VALUE_CELLS, segment.count - first);
        const Table weights = from_column(batch->scores, segment.place + first);
        for (int head = batch->kv_heads.first; head < batch->kv_heads.end; head++) {
            const Range queries = queries_of(batch, segment, head);
            if (queries.first >= queries.end) continue;
            for (int c = 0; c < count; c++) {
                const half *value =
                    fetch(batch->attention->values, head, size, segment, first + c, VALUE_CELLS);
                for (int i = 0; i < size; i += WIDTH)
                    store_as_floats(batch->tile[i / WIDTH * VALUE_CELLS + c],
                                    load_some_halves(value + i, size - i));
            }
            for (int i = 0; i < size; i += WIDTH)
                sum_tile(VALUES, queries, weights, batch->tile + i / WIDTH * VALUE_CELLS, count,
                         from_column(batch->sums, i));
        }
    }
}
