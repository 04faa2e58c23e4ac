// Finds the token tree in an attention mask: groups of rows, and the cells that each group shares.
//
// This decides only how fast attention is. Its sums come out the same however they are divided.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum {
    MOST_QUERIES = 72, // That go through the cells together.
    CELL_COST = 4,     // Fetching a cell costs about as much as using it for this many queries.
};

static const int16_t HIDDEN = (int16_t)0xfc00; // Minus infinity.

typedef uint64_t CellBits;

// Neighbouring rows.
typedef struct {
    int first_row, rows;
    int64_t cost;
} Group;

typedef struct {
    int words;        // In a set of cells.
    CellBits *seen;   // A set for each row.
    CellBits *shared; // One more, to work in.
    Group *groups;
    int group_count;
    int64_t cost;
    bool is_biased; // Whether the mask adds anything to a visible cell's score.
} Tree;

// Queries that all see the same cells.
typedef struct {
    Range queries;
    const int32_t *cells;
    int count;
    int place; // Of its first cell, among each query's scores.
} Segment;

INLINE int heads_a_kv_head(const Attention *attention) {
    return attention->heads / attention->kv_heads;
}

INLINE int most_rows_in_a_group(const Attention *attention) {
    int rows = MOST_QUERIES / heads_a_kv_head(attention);
    return smaller(attention->rows, rows ? rows : 1);
}

INLINE CellBits *seen_by(const Tree *tree, int row) {
    return tree->seen + (size_t)row * tree->words;
}

static void read_mask(const Attention *attention, Tree *tree) {
    memset(tree->seen, 0, (size_t)attention->rows * tree->words * sizeof(CellBits));
    tree->is_biased = false;
    for (int row = 0; row < attention->rows; row++) {
        const half *mask = attention->mask + (size_t)row * attention->cells;
        for (int cell = 0; cell < attention->cells; cell += HALF_LANES) {
            int count = smaller(HALF_LANES, attention->cells - cell);
            vhalf halves = load_some_halves(mask + cell, count);
            CellBits seen = ~equal_bits(halves, HIDDEN) & (((CellBits)1 << count) - 1);
            tree->is_biased |= (seen & ~equal_bits(halves, 0)) != 0;
            seen_by(tree, row)[cell / 64] |= seen << cell % 64;
        }
    }
}

static int64_t count_common(const Tree *tree, const CellBits *a, const CellBits *b) {
    int64_t count = 0;
    for (int word = 0; word < tree->words; word++) count += __builtin_popcountll(a[word] & b[word]);
    return count;
}

// Takes rows for as long as one more does not lessen what sharing saves. Sets tree->shared.
static Group gather_group(const Attention *attention, Tree *tree, int first_row) {
    const int most = smaller(most_rows_in_a_group(attention), attention->rows - first_row);
    memcpy(tree->shared, seen_by(tree, first_row), tree->words * sizeof(CellBits));
    int64_t shared = count_common(tree, tree->shared, tree->shared), seen = shared;
    int rows = 1;
    for (; rows < most; rows++) {
        const CellBits *next = seen_by(tree, first_row + rows);
        int64_t still_shared = count_common(tree, tree->shared, next);
        if (!still_shared || rows * still_shared < (rows - 1) * shared) break;
        for (int word = 0; word < tree->words; word++) tree->shared[word] &= next[word];
        shared = still_shared;
        seen += count_common(tree, next, next);
    }
    int64_t fetched = seen - (rows - 1) * shared;
    return (Group){first_row, rows, 1 + CELL_COST * fetched + heads_a_kv_head(attention) * seen};
}

static void find_groups(const Attention *attention, Tree *tree) {
    read_mask(attention, tree);
    tree->group_count = 0;
    tree->cost = 0;
    for (int row = 0; row < attention->rows;) {
        Group group = tree->groups[tree->group_count++] = gather_group(attention, tree, row);
        tree->cost += group.cost;
        row += group.rows;
    }
}

// Writes the group's shared segment, then one for each row with the rest of its cells.
// A group's queries are numbered by row, and then by head among those of one KV head.
static void list_segments(const Attention *attention, Tree *tree, Group group, Segment *segments,
                          int32_t *cells) {
    const int heads = heads_a_kv_head(attention);
    gather_group(attention, tree, group.first_row);
    for (int row = -1; row < group.rows; row++) {
        int count = 0;
        for (int word = 0; word < tree->words; word++) {
            CellBits bits = tree->shared[word];
            if (row >= 0) bits ^= seen_by(tree, group.first_row + row)[word];
            for (; bits; bits &= bits - 1) cells[count++] = 64 * word + __builtin_ctzll(bits);
        }
        segments[row + 1] =
            row < 0 ? (Segment){{0, group.rows * heads}, cells, count, 0}
                    : (Segment){{row * heads, (row + 1) * heads}, cells, count, segments[0].count};
        cells += count;
    }
}
