// Attention over the token tree, with sums that do not depend on the order of their terms.
//
// llama.cpp puts a token in any free cell of the KV cache, and which cells the batch tokens share
// depends on the traffic. So both sums over cells round each term to a fixed grid, on which
// addition is exact.
#pragma once

#include <float.h>
#include <math.h>

#include "segment.h"

#define LOWEST_SCORE -60.0f // From the peak. The weight there is negligible, but not subnormal.

// One thread's working memory.
typedef struct {
    Tree tree;
    Segment *segments;
    int32_t *cells;
    Batch batch;
    size_t bytes;
} Scratch;

INLINE void *carve(Scratch *scratch, void *memory, size_t bytes) {
    uintptr_t start = (uintptr_t)memory + scratch->bytes;
    scratch->bytes += whole_lines(bytes);
    return (void *)start;
}

// An odd number of cache lines, so that a table's rows do not compete for the CPU's cache sets.
INLINE size_t stride_for(int columns) {
    const int line = CACHE_LINE / sizeof(float);
    return (size_t)(round_up(columns, line) | line);
}

INLINE Table carve_table(Scratch *scratch, void *memory, int tokens, int columns) {
    return (Table){carve(scratch, memory, tokens * stride_for(columns) * sizeof(float)),
                   stride_for(columns)};
}

static Scratch lay_out(const Attention *attention, void *memory) {
    const int group_tokens = max_tokens_per_group(attention);
    const int queries = smaller(MAX_QUERIES, group_tokens * attention->heads);
    const int key_size = round_up(attention->key_size, WIDTH),
              value_size = round_up(attention->value_size, WIDTH);
    Scratch s = {.tree.words = words_for(attention->cells), .batch.attention = attention};
    s.tree.seen = attention->visibility.seen;
    s.tree.shared = carve(&s, memory, sizeof(CellBits) * s.tree.words);
    s.tree.groups = carve(&s, memory, sizeof(Group) * attention->tokens);
    s.segments = carve(&s, memory, sizeof(Segment) * (1 + group_tokens));
    s.cells = carve(&s, memory, sizeof(int32_t) * attention->cells * group_tokens);
    s.batch.cells = carve(&s, memory, sizeof(half) * WIDTH * key_size);
    s.batch.tile =
        carve(&s, memory, sizeof(TileRow) * larger(key_size, value_size / WIDTH * VALUE_CELLS));
    s.batch.scaled_queries = carve_table(&s, memory, queries, key_size);
    s.batch.sums = carve_table(&s, memory, queries, value_size);
    s.batch.scores = carve_table(&s, memory, queries, attention->cells + WIDTH);
    return s;
}

static size_t attention_scratch(const Attention *attention) {
    return lay_out(attention, NULL).bytes;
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

static void add_mask(const Attention *attention, int token, int head, Segment segment,
                     float *scores) {
    const half *mask = attention->mask + (size_t)token * attention->cells;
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
// Each weight has its last bit set. Weight times value then has a bit far below the grid of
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
            totals += (vword) __builtin_convertvector(weights * 0x1p24f + 0.5f, vint);
        }
        for (int lane = 0; lane < LANES; lane++) total += totals[lane];
    }
    return (float)total * 0x1p-24f;
}

// The start of a sum whose terms' magnitudes add up to `bound` at most. The sum then stays between
// two powers of two, where floats are evenly spaced, so a term rounds alike whenever it is added.
static float bias_for(float bound) { return 12 * float_of(bits_of(bound) & 0x7f800000); }

typedef struct {
    int token, head;
    const Segment *own;
    float total, bias;
} Query;

// Computes up to MAX_QUERIES of a group's queries, which are numbered by KV head first.
INLINE void attend_sized(const Attention *attention, const Scratch *scratch, Group group,
                         Range range, int key_size, int value_size) {
    const int heads = heads_per_kv_head(attention), count = range.end - range.first;
    const Segment *segments = scratch->segments;
    Batch batch = scratch->batch;
    batch.queries = range;
    batch.per_kv_head = group.tokens * heads;
    batch.kv_heads =
        (Range){range.first / batch.per_kv_head, (range.end - 1) / batch.per_kv_head + 1};

    Query queries[MAX_QUERIES];
    int longest = 0;
    for (int q = 0; q < count; q++) {
        const int number = range.first + q, token = number % batch.per_kv_head / heads;
        Query query = queries[q] =
            (Query){group.first_token + token, number / batch.per_kv_head * heads + number % heads,
                    .own = &segments[1 + token]};
        longest = larger(longest, query.own->place + query.own->count);
        const float *vector = (const float *)attention->queries.data +
                              query.token * attention->queries.stride +
                              query.head * attention->queries.head_stride;
        for (int i = 0; i < key_size; i++)
            row_of(batch.scaled_queries, q)[i] = vector[i] * attention->scale;
    }
    batch.scores.stride = stride_for(longest + WIDTH);

    half largest[MAX_QUERIES + LANES] = {0};
    for (int s = 0; s <= group.tokens; s++)
        score_segment(&batch, segments[s], largest, key_size, value_size);

    for (int q = 0; q < count; q++) {
        Query *query = &queries[q];
        const int seen = query->own->place + query->own->count;
        float *scores = row_of(batch.scores, q);
        if (attention->softcap) cap_scores(scores, seen, attention->softcap);
        if (attention->visibility.is_biased[query->token]) {
            add_mask(attention, query->token, query->head, segments[0], scores);
            add_mask(attention, query->token, query->head, *query->own, scores);
        }
        query->total =
            weigh(scores, seen, attention->sinks ? attention->sinks[query->head] : -FLT_MAX);
        query->bias = bias_for(query->total * load_halves(largest + q)[0]);
        for (int i = 0; i < round_up(value_size, WIDTH); i++)
            row_of(batch.sums, q)[i] = query->bias;
    }

    for (int s = 0; s <= group.tokens; s++) add_values(&batch, segments[s], value_size);

    for (int q = 0; q < count; q++) {
        const Query query = queries[q];
        float *output =
            attention->output + ((size_t)query.token * attention->heads + query.head) * value_size;
        for (int i = 0; i < value_size; i++)
            output[i] = (row_of(batch.sums, q)[i] - query.bias) / query.total;
    }
}

// The commonest head sizes are compiled as constants, which unrolls the loops over a cell.
static void attend_together(const Attention *attention, const Scratch *scratch, Group group,
                            Range range) {
    const int keys = attention->key_size, values = attention->value_size;
    if (keys == 64 && values == 64)
        attend_sized(attention, scratch, group, range, 64, 64);
    else if (keys == 128 && values == 128)
        attend_sized(attention, scratch, group, range, 128, 128);
    else
        attend_sized(attention, scratch, group, range, keys, values);
}

// The query of a group at which a thread's share begins, so that all threads have equal costs.
INLINE int boundary(const Tree *tree, Thread thread, Group group, int64_t cost_before,
                    int queries) {
    int64_t into = tree->cost * thread.index / thread.count - cost_before;
    return into <= 0 ? 0 : into >= group.cost ? queries : (int)(into * queries / group.cost);
}

static void attend(const Attention *attention, Thread thread, void *memory) {
    Scratch scratch = lay_out(attention, memory);
    Tree *tree = &scratch.tree;
    find_groups(attention, tree); // Every thread repeats this, as it is too cheap to share.
    const Thread next = {thread.index + 1, thread.count};
    int64_t cost_before = 0;
    for (int index = 0; index < tree->group_count; index++) {
        const Group group = tree->groups[index];
        const int all = group.tokens * attention->heads, per_kv_head = all / attention->kv_heads;
        int query = boundary(tree, thread, group, cost_before, all);
        const int end = boundary(tree, next, group, cost_before, all);
        cost_before += group.cost;
        if (query < end) list_segments(attention, tree, group, scratch.segments, scratch.cells);
        while (query < end) {
            // Whole KV heads if they fit, so that none is fetched twice.
            int stop = query + MAX_QUERIES;
            if (per_kv_head <= MAX_QUERIES) stop -= stop % per_kv_head;
            stop = smaller(stop, end);
            attend_together(attention, &scratch, group, (Range){query, stop});
            query = stop;
        }
    }
}
