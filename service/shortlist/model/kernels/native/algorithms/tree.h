// Finds the token tree in an attention mask: groups of batch tokens, and the cells they share.
//
// The grouping affects only speed: attention's sums are the same however they are divided.
#pragma once

#include "../kernels.h"
#include "../simd/simd.h"

enum {
    MAX_QUERIES = 72, // Queries that share one pass over the cells.
    CELL_COST = 4,    // Fetching a cell costs about as much as using it for this many queries.
};

static const int16_t HIDDEN = (int16_t)0xfc00; // Minus infinity.

// Adjacent batch tokens that share cells.
typedef struct {
    int first_token, tokens;
    int64_t cost;
} Group;

typedef struct {
    int words;            // Words per set of cells.
    const CellBits *seen; // The cells that each batch token sees.
    CellBits *shared;     // The cells that the current group shares.
    Group *groups;
    int group_count;
    int64_t cost;
} Tree;

// Queries that all see the same cells.
typedef struct {
    Range queries;
    const int32_t *cells;
    int count;
    int place;                  // The index of the first cell among each query's scores.
    const int32_t *end_of_list; // The next segments' cells follow these, up to here.
} Segment;

INLINE int heads_per_kv_head(const Attention *attention) {
    return attention->heads / attention->kv_heads;
}

INLINE int max_tokens_per_group(const Attention *attention) {
    int tokens = MAX_QUERIES / heads_per_kv_head(attention);
    return smaller(attention->tokens, tokens ? tokens : 1);
}

INLINE const CellBits *seen_by(const Tree *tree, int token) {
    return tree->seen + (size_t)token * tree->words;
}

static void read_mask(const Attention *attention, Thread thread) {
    const int words = words_for(attention->cells);
    const Range tokens = share_of(attention->tokens, thread);
    for (int token = tokens.first; token < tokens.end; token++) {
        const half *mask = attention->mask + (size_t)token * attention->cells;
        CellBits *row = attention->visibility.seen + (size_t)token * words, biased = 0;
        memset(row, 0, words * sizeof *row);
        for (int cell = 0; cell < attention->cells; cell += HALF_LANES) {
            int count = smaller(HALF_LANES, attention->cells - cell);
            vhalf halves = load_some_halves(mask + cell, count);
            CellBits seen = ~equal_bits(halves, HIDDEN) & (((CellBits)1 << count) - 1);
            biased |= seen & ~equal_bits(halves, 0);
            row[cell / 64] |= seen << cell % 64;
        }
        attention->visibility.is_biased[token] = biased;
    }
}

static int64_t count_common(const Tree *tree, const CellBits *a, const CellBits *b) {
    int64_t count = 0;
    for (int word = 0; word < tree->words; word++) count += __builtin_popcountll(a[word] & b[word]);
    return count;
}

// Adds batch tokens to a group until one more would reduce what sharing saves. Sets tree->shared.
static Group gather_group(const Attention *attention, Tree *tree, int first_token) {
    const int most = smaller(max_tokens_per_group(attention), attention->tokens - first_token);
    memcpy(tree->shared, seen_by(tree, first_token), tree->words * sizeof(CellBits));
    int64_t shared = count_common(tree, tree->shared, tree->shared), seen = shared;
    int tokens = 1;
    for (; tokens < most; tokens++) {
        const CellBits *next = seen_by(tree, first_token + tokens);
        int64_t still_shared = count_common(tree, tree->shared, next);
        if (!still_shared || tokens * still_shared < (tokens - 1) * shared) break;
        for (int word = 0; word < tree->words; word++) tree->shared[word] &= next[word];
        shared = still_shared;
        seen += count_common(tree, next, next);
    }
    int64_t fetched = seen - (tokens - 1) * shared;
    return (Group){first_token, tokens,
                   1 + CELL_COST * fetched + heads_per_kv_head(attention) * seen};
}

static void find_groups(const Attention *attention, Tree *tree) {
    tree->group_count = 0;
    tree->cost = 0;
    for (int token = 0; token < attention->tokens;) {
        Group group = tree->groups[tree->group_count++] = gather_group(attention, tree, token);
        tree->cost += group.cost;
        token += group.tokens;
    }
}

// Writes the group's shared segment, then one for each token with the rest of its cells.
// A group's queries are numbered by token, and then by head among those of one KV head.
static void list_segments(const Attention *attention, Tree *tree, Group group, Segment *segments,
                          int32_t *cells) {
    const int heads = heads_per_kv_head(attention);
    gather_group(attention, tree, group.first_token);
    for (int token = -1; token < group.tokens; token++) {
        int count = 0;
        for (int word = 0; word < tree->words; word++) {
            CellBits bits = tree->shared[word];
            if (token >= 0) bits ^= seen_by(tree, group.first_token + token)[word];
            for (; bits; bits &= bits - 1) cells[count++] = 64 * word + __builtin_ctzll(bits);
        }
        segments[token + 1] =
            token < 0
                ? (Segment){{0, group.tokens * heads}, cells, count, 0, NULL}
                : (Segment){
                      {token * heads, (token + 1) * heads}, cells, count, segments[0].count, NULL};
        cells += count;
    }
    for (int s = 0; s <= group.tokens; s++) segments[s].end_of_list = cells;
}
