// Attention over the token tree, with sums that do not depend on the order of their terms.
//
// llama.cpp puts a token in any free cell, and which cells rows share depends on the traffic. So
// both sums over cells round each term to a fixed grid, on which addition is exact.
#pragma once

#include <float.h>
#include <math.h>

#include "segment.h"

#define LOWEST_SCORE -60.0f // Below the peak. Its weight counts for nothing, and is not subnormal.

// One thread's working memory.
typedef struct {
    Tree tree;
    Segment *segments;
    int32_t *cells;
    float (*key_tile)[WIDTH];
    Table queries, scores, sums;
    size_t bytes;
} Scratch;

INLINE void *carve(Scratch *scratch, void *memory, size_t bytes) {
    uintptr_t start = (uintptr_t)memory + scratch->bytes;
    scratch->bytes += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return (void *)start;
}

// An odd number of cache lines, so that the rows do not fight for the same sets in the cache.
INLINE size_t stride_for(int columns) {
    const int line = CACHE_LINE / sizeof(float);
    return (size_t)(round_up(columns, line) | line);
}

INLINE Table carve_table(Scratch *scratch, void *memory, int rows, int columns) {
    return (Table){carve(scratch, memory, rows * stride_for(columns) * sizeof(float)),
                   stride_for(columns)};
}

static Scratch lay_out(const Attention *attention, void *memory) {
    const int group_rows = most_rows_in_a_group(attention);
    const int queries = smaller(MOST_QUERIES, group_rows * heads_a_kv_head(attention));
    Scratch s = {.tree.words = (attention->cells + 63) / 64};
    s.tree.seen = carve(&s, memory, sizeof(CellBits) * s.tree.words * attention->rows);
    s.tree.shared = carve(&s, memory, sizeof(CellBits) * s.tree.words);
    s.tree.groups = carve(&s, memory, sizeof(Group) * attention->rows);
    s.segments = carve(&s, memory, sizeof(Segment) * (1 + group_rows));
    s.cells = carve(&s, memory, sizeof(int32_t) * attention->cells * group_rows);
    s.key_tile = carve(&s, memory, sizeof *s.key_tile * attention->key_size);
    s.queries = carve_table(&s, memory, queries, attention->key_size);
    s.sums = carve_table(&s, memory, queries, round_up(attention->value_size, WIDTH));
    s.scores = carve_table(&s, memory, queries, attention->cells + WIDTH);
    return s;
}

static size_t attention_scratch(const Attention *attention) { return lay_out(attention, NULL).bytes; }

INLINE Cache cache_of(Heads heads, int kv_head, int size) {
    return (Cache){(const half *)heads.data + kv_head * heads.head_stride, heads.stride, size};
}

static void cap_scores(float *scores, int count, float cap) {
    for (int i = 0; i < count; i += LANES) {
        vword x = (vword)(load(scores + i) / cap), sign = x & 0x80000000;
        vfloat decay = exponential(maximum(splat(LOWEST_SCORE), -2 * (vfloat)(x ^ sign)));
        store(scores + i, cap * (vfloat)((vword)((1 - decay) / (1 + decay)) ^ sign));
    }
}

static float alibi_slope(const Attention *attention, int head) {
    int whole = 1; // The heads beyond a power of two fall halfway between the others.
    while (2 * whole <= attention->heads) whole *= 2;
    float steps = head < whole ? head + 1.0f : head - whole + 0.5f;
    return exp2f(-attention->max_bias * steps / whole);
}

static void add_mask(const Attention *attention, int row, int head, Segment segment, float *scores) {
    const half *mask = attention->mask + (size_t)row * attention->cells;
    const float slope = alibi_slope(attention, head);
    for (int first = 0; first < segment.count; first += LANES) {
        half biases[LANES] = {0};
        for (int i = 0; i < smaller(LANES, segment.count - first); i++)
            biases[i] = mask[segment.cells[first + i]];
        float *at = scores + segment.place + first;
        store(at, load(at) + slope * load_halves(biases));
    }
}

// Turns scores into weights of at most 1, and returns their total, which is summed in integers.
//
// Each weight has its last bit set. Its product with a value then has a bit far below the grid of
// bias_for(), so it never lies halfway between two points, where rounding would look at the sum.
static float weigh(float *scores, int count, float sink) {
    scores[count++] = sink;
    store(scores + count, splat(-INFINITY));
    vfloat peaks = splat(-INFINITY);
    for (int i = 0; i < count; i += LANES) peaks = maximum(peaks, load(scores + i));
    const float peak = largest_lane(peaks);
    int64_t total = 0;
    for (int first = 0; first < count; first += 255 * LANES) {
        vword totals = {0}; // 255 terms of up to 2^24 fit.
        for (int i = first; i < smaller(count, first + 255 * LANES); i += LANES) {
            vfloat weights = exponential(maximum(splat(LOWEST_SCORE), load(scores + i) - peak));
            store(scores + i, (vfloat)((vint)weights | 1));
            totals += (vword)__builtin_convertvector(weights * 0x1p24f + 0.5f, vint);
        }
        for (int lane = 0; lane < LANES; lane++) total += totals[lane];
    }
    return (float)total * 0x1p-24f;
}

// Where to start a sum whose terms' sizes add up to `bound` at most. The sum then stays between
// two powers of two, where floats are evenly spaced, so a term rounds alike whenever it is added.
static float bias_for(float bound) {
    int32_t exponent = load_word(&bound) & 0x7f800000;
    memcpy(&bound, &exponent, sizeof bound);
    return 12 * bound;
}

// The part of a segment that concerns these queries, with those numbered from 0.
INLINE Segment clip(Segment segment, Range queries) {
    int first = segment.queries.first - queries.first;
    segment.queries = (Range){first > 0 ? first : 0, smaller(segment.queries.end, queries.end) - queries.first};
    return segment;
}

// Computes up to MOST_QUERIES of a group's queries for one KV head.
static void attend_together(const Attention *attention, const Scratch *scratch, Group group,
                            int kv_head, Range queries) {
    const int heads = heads_a_kv_head(attention), count = queries.end - queries.first;
    const Cache keys = cache_of(attention->keys, kv_head, attention->key_size);
    const Cache values = cache_of(attention->values, kv_head, attention->value_size);

    Segment segments[1 + MOST_QUERIES] = {clip(scratch->segments[0], queries)};
    int segment_count = 1, longest = 0;
    struct {
        int row, head, segment;
        float total, bias;
    } own[MOST_QUERIES];
    for (int q = 0; q < count; q++) {
        int row = (queries.first + q) / heads;
        own[q].row = group.first_row + row;
        own[q].head = kv_head * heads + (queries.first + q) % heads;
        if (!q || own[q].row != own[q - 1].row) {
            Segment segment = segments[segment_count++] = clip(scratch->segments[1 + row], queries);
            if (segment.place + segment.count > longest) longest = segment.place + segment.count;
        }
        own[q].segment = segment_count - 1;
        const float *query = (const float *)attention->queries.data +
                             own[q].row * attention->queries.stride +
                             own[q].head * attention->queries.head_stride;
        for (int i = 0; i < keys.size; i++) row_of(scratch->queries, q)[i] = query[i] * attention->scale;
    }

    const Table scores = {scratch->scores.data, stride_for(longest + WIDTH)};
    float largest[1 + MOST_QUERIES];
    for (int s = 0; s < segment_count; s++) {
        score_segment(keys, segments[s], scratch->queries, scratch->key_tile, scores);
        largest[s] = largest_value(values, segments[s]);
    }

    for (int q = 0; q < count; q++) {
        const Segment segment = segments[own[q].segment];
        const int seen = segment.place + segment.count;
        float *row = row_of(scores, q);
        if (attention->softcap) cap_scores(row, seen, attention->softcap);
        if (scratch->tree.is_biased) {
            add_mask(attention, own[q].row, own[q].head, segments[0], row);
            add_mask(attention, own[q].row, own[q].head, segment, row);
        }
        own[q].total = weigh(row, seen, attention->sinks ? attention->sinks[own[q].head] : -FLT_MAX);
        own[q].bias = bias_for(own[q].total * fmaxf(largest[0], largest[own[q].segment]));
        for (int i = 0; i < round_up(values.size, WIDTH); i++) row_of(scratch->sums, q)[i] = own[q].bias;
    }

    for (int s = 0; s < segment_count; s++) add_values(values, segments[s], scores, scratch->sums);

    for (int q = 0; q < count; q++) {
        float *output = attention->output + ((size_t)own[q].row * attention->heads + own[q].head) * values.size;
        for (int i = 0; i < values.size; i++)
            output[i] = (row_of(scratch->sums, q)[i] - own[q].bias) / own[q].total;
    }
}

// Where in a group's queries a thread's share begins, if all threads are to have equal costs.
INLINE int boundary(const Tree *tree, Thread thread, Group group, int64_t cost_before, int queries) {
    int64_t into = tree->cost * thread.index / thread.count - cost_before;
    return into <= 0 ? 0 : into >= group.cost ? queries : (int)(into * queries / group.cost);
}

static void attend(const Attention *attention, Thread thread, void *memory) {
    Scratch scratch = lay_out(attention, memory);
    Tree *tree = &scratch.tree;
    find_groups(attention, tree); // It costs too little to be worth sharing.
    const Thread next = {thread.index + 1, thread.count};
    int64_t cost_before = 0;
    for (int index = 0; index < tree->group_count; index++) {
        const Group group = tree->groups[index];
        const int all = group.rows * attention->heads, a_kv_head = all / attention->kv_heads;
        int query = boundary(tree, thread, group, cost_before, all);
        const int end = boundary(tree, next, group, cost_before, all);
        cost_before += group.cost;
        if (query < end) list_segments(attention, tree, group, scratch.segments, scratch.cells);
        while (query < end) {
            int first = query % a_kv_head;
            int count = smaller(MOST_QUERIES, smaller(a_kv_head - first, end - query));
            attend_together(attention, &scratch, group, query / a_kv_head, (Range){first, first + count});
            query += count;
        }
    }
}
