#include "tiles.h"

// There can be no more tiles than rows.
size_t tiling_bytes(const Rows *rows) {
    const size_t per_row = sizeof(Tile) + sizeof(int) + sizeof(Place);
    return whole_lines(sizeof(Tiling) + row_count(rows) * per_row + rows->matrices * sizeof(int));
}

INLINE int matrix_of(const Rows *rows, int outer, int inner) {
    if (rows->choices) return rows->choices[outer * rows->choices_stride + inner];
    return outer * rows->matrices / rows->outer;
}

// A counting sort. Leaves in `ends` where each matrix's rows end in the order.
static void sort_by_matrix(const Rows *rows, int *order, int *ends) {
    memset(ends, 0, rows->matrices * sizeof *ends);
    for (int outer = 0; outer < rows->outer; outer++)
        for (int inner = 0; inner < rows->inner; inner++) ends[matrix_of(rows, outer, inner)]++;
    for (int matrix = 0, start = 0; matrix < rows->matrices; matrix++) {
        const int count = ends[matrix];
        ends[matrix] = start;
        start += count;
    }
    for (int outer = 0, row = 0; outer < rows->outer; outer++)
        for (int inner = 0; inner < rows->inner; inner++)
            order[ends[matrix_of(rows, outer, inner)]++] = row++;
}

const Tiling *tile_rows(const Rows *rows, void *memory) {
    Tiling *tiling = memory;
    Tile *tiles = (Tile *)(tiling + 1);
    Place *places = (Place *)(tiles + row_count(rows));
    int *order = (int *)(places + row_count(rows)), *ends = order + row_count(rows);
    *tiling = (Tiling){0, tiles, order, places};
    sort_by_matrix(rows, order, ends);
    for (int matrix = 0, first = 0; matrix < rows->matrices; matrix++) {
        for (int left; (left = ends[matrix] - first);) {
            const Tile tile = {matrix, first, left <= MOST_TILE_ROWS ? left : USUAL_TILE_ROWS};
            for (int i = 0; i < tile.rows; i++) places[order[first++]] = (Place){tiling->count, i};
            tiles[tiling->count++] = tile;
        }
    }
    return tiling;
}
