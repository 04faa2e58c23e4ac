#include "check.h"

enum { HIDDEN = 0xfc00, NOT_A_NUMBER = 0x7e00 };

// A forest of tokens. A row is one of them, and sees itself and its ancestors within the window.
typedef struct {
    Attention shape; // Without its tokens, cells, mask and output. Its vectors are by token.
    int tokens, window;
    int *parents;
    bool is_biased;
} Case;

static const half *vector_of(Heads heads, int token, int head) {
    return (const half *)heads.data + token * heads.stride + head * heads.head_stride;
}

static const float *query_of(const Case *c, int token, int head) {
    Heads queries = c->shape.queries;
    return (const float *)queries.data + token * queries.stride + head * queries.head_stride;
}

// A stand-in for minus the distance, as ALiBi's mask holds it.
static half mask_at(const Case *c, int distance) {
    return c->is_biased && distance ? (half)(0xbc00 + 16 * distance % 4096) : 0;
}

static Heads random_halves(int tokens, int heads, int size, bool are_uneven) {
    half *data = allocate(sizeof(half) * tokens * heads * size);
    for (int vector = 0; vector < tokens * heads; vector++) {
        int exponent = are_uneven ? ONE_OF(-14, -3, 0, 0, 0, 0, 0, 4) : 0;
        for (int i = 0; i < size; i++) data[vector * size + i] = random_half(exponent);
    }
    return (Heads){data, heads * size, size};
}

static Case random_case(void) {
    Case c = {.tokens = ONE_OF(1, 2, 17, 70, 70, 300, 300, 300, 4500)};
    Attention *a = &c.shape;
    bool is_long = c.tokens > 1000;
    a->kv_heads = is_long ? 1 : ONE_OF(1, 2, 3);
    a->heads = a->kv_heads * (is_long ? 2 : c.tokens < 20 ? ONE_OF(7, 16, 75) : ONE_OF(1, 2, 3, 4));
    a->key_size = is_long ? 16 : ONE_OF(4, 20, 32, 64, 64, 80, 96, 100, 128, 256, 576);
    a->value_size = below(4) ? a->key_size : ONE_OF(1, 24, 64, 512);
    a->scale = (float)(ONE_OF(0, 1, 1, 4, 40) / sqrt(a->key_size));
    a->softcap = (float)ONE_OF(0, 0, 2, 50);
    c.is_biased = !below(4);
    a->max_bias = c.is_biased ? (float)ONE_OF(0, 8, 8) : 0;
    c.window = ONE_OF(1, 16, 128, 9999, 9999, 9999, 9999);

    c.parents = allocate(sizeof(int) * c.tokens);
    const int trunk = below(c.tokens + 1), spread = ONE_OF(1, 3, 12), roots = ONE_OF(30, 9999);
    for (int token = 0; token < c.tokens; token++)
        c.parents[token] = token < trunk  ? token - 1
                           : below(roots) ? token - 1 - below(spread)
                                          : -1;

    a->keys = random_halves(c.tokens, a->kv_heads, a->key_size, false);
    a->values = random_halves(c.tokens, a->kv_heads, a->value_size, below(2));
    float *queries = allocate(sizeof(float) * c.tokens * a->heads * a->key_size);
    for (int i = 0; i < c.tokens * a->heads * a->key_size; i++) queries[i] = (float)between(-2, 2);
    a->queries = (Heads){queries, a->heads * a->key_size, a->key_size};
    float *sinks = allocate(sizeof(float) * a->heads);
    for (int head = 0; head < a->heads; head++) sinks[head] = (float)between(-4, 8);
    a->sinks = below(3) ? NULL : sinks;
    return c;
}

// Cells that hold no token hold NaNs.
static Heads scatter(Heads by_token, int tokens, const int *cell_of, int cells) {
    half *data = allocate(sizeof(half) * cells * by_token.stride);
    for (int token = 0; token < tokens; token++)
        memcpy(data + cell_of[token] * by_token.stride, vector_of(by_token, token, 0),
               sizeof(half) * by_token.stride);
    by_token.data = data;
    return by_token;
}

// With the tokens in random cells, on a random number of threads.
static float *compute(const Kernels *kernels, const Case *c, const int *rows, int row_count) {
    Attention a = c->shape;
    a.tokens = row_count;
    a.cells = c->tokens + ONE_OF(0, 1, 50);
    int *cell_of = allocate(sizeof(int) * a.cells);
    for (int i = 0; i < a.cells; i++) {
        int other = below(i + 1);
        cell_of[i] = cell_of[other];
        cell_of[other] = i;
    }
    a.keys = scatter(a.keys, c->tokens, cell_of, a.cells);
    a.values = scatter(a.values, c->tokens, cell_of, a.cells);
    float *queries = allocate(sizeof(float) * a.tokens * a.queries.stride);
    half *mask = allocate(sizeof(half) * a.tokens * a.cells);
    for (int row = 0; row < a.tokens; row++) {
        memcpy(queries + row * a.queries.stride, query_of(c, rows[row], 0),
               sizeof(float) * a.queries.stride);
        for (int cell = 0; cell < a.cells; cell++) mask[row * a.cells + cell] = HIDDEN;
        for (int t = rows[row], back = 0; t >= 0 && back < c->window; t = c->parents[t], back++)
            mask[row * a.cells + cell_of[t]] = mask_at(c, back);
    }
    a.queries.data = queries;
    a.mask = mask;
    a.output = allocate(sizeof(float) * a.tokens * a.heads * a.value_size);
    int threads = ONE_OF(1, 2, 3, 7);
    a.visibility.seen = allocate(sizeof(CellBits) * a.tokens * words_for(a.cells));
    a.visibility.is_biased = allocate(sizeof(bool) * a.tokens);
    for (int t = 0; t < threads; t++) kernels->read_mask(&a, (Thread){t, threads});
    void *scratch = allocate(kernels->attention_scratch(&a));
    for (int t = 0; t < threads; t++) kernels->attend(&a, (Thread){t, threads}, scratch);
    return a.output;
}

static double slope_of(const Attention *a, int head) {
    int whole = 1 << (int)log2(a->heads);
    if (head < whole) return pow(2, -a->max_bias / whole * (head + 1));
    return pow(2, -a->max_bias / 2 / whole * (2 * (head - whole) + 1));
}

// Returns false if the row sees something that is not a number.
static bool check_head(const Case *c, int row, int head, const float *output) {
    const Attention *a = &c->shape;
    const int kv_head = head / (a->heads / a->kv_heads);
    double scores[c->tokens], peak = a->sinks ? a->sinks[head] : -INFINITY, score_size = 0;
    int seen[c->tokens], count = 0;
    for (int t = row; t >= 0 && count < c->window; t = c->parents[t], count++) {
        double score = 0, size = 0;
        for (int i = 0; i < a->key_size; i++) {
            double term = value_of(vector_of(a->keys, t, kv_head)[i]) * query_of(c, row, head)[i];
            score += term * a->scale;
            size += fabs(term) * a->scale;
        }
        if (a->softcap) score = a->softcap * tanh(score / a->softcap);
        scores[count] = score + slope_of(a, head) * value_of(mask_at(c, count));
        seen[count] = t;
        peak = fmax(peak, scores[count]);
        score_size = fmax(score_size, size + a->softcap + fabs(scores[count]));
    }
    double total = a->sinks ? exp(a->sinks[head] - peak) : 0, largest = 0;
    double sums[a->value_size];
    memset(sums, 0, sizeof sums);
    for (int n = 0; n < count; n++) {
        double weight = exp(scores[n] - peak);
        total += weight;
        for (int i = 0; i < a->value_size; i++) {
            double value = value_of(vector_of(a->values, seen[n], kv_head)[i]);
            sums[i] += weight * value;
            largest = fmax(largest, fabs(value));
        }
    }
    // The scores' rounding, and then that of each term to a grid of up to 2^-20, as a random walk.
    double tolerance = largest * (0x1p-22 * (score_size + 4) + 0x1p-19 * sqrt(count));
    bool are_numbers = true;
    for (int i = 0; i < a->value_size; i++) are_numbers &= !isnan(sums[i]);
    for (int i = 0; i < a->value_size; i++)
        REQUIRE(are_numbers ? fabs(output[i] - sums[i] / total) <= tolerance : isnan(output[i]),
                "token %d, head %d: %.9g for %.9g", row, head, output[i], sums[i] / total);
    return are_numbers;
}

void check_attention(const Kernels *kernels) {
    const Case c = random_case();
    int rows[90] = {0}, row_count = c.tokens > 1000 ? 3 : ONE_OF(1, 2, 3, 8, 33, 90);
    if (row_count > c.tokens) row_count = c.tokens;
    const bool is_a_prompt = below(2);
    for (int row = 0; row < row_count; row++)
        rows[row] =
            is_a_prompt ? c.tokens - row_count + row : c.tokens - 1 - below(c.tokens / 4 + 1);
    if (!below(4)) // It must not reach any row that does not see it.
        *(half *)vector_of(below(2) ? c.shape.keys : c.shape.values, rows[row_count - 1], 0) =
            NOT_A_NUMBER;

    const float *together = compute(kernels, &c, rows, row_count);
    const int size = c.shape.value_size, heads = c.shape.heads;
    for (int row = 0; row < row_count; row += 1 + below(1 + row_count / 8)) {
        const float *alone = compute(kernels, &c, rows + row, 1);
        for (int head = 0; head < heads; head++) {
            const float *output = together + (row * heads + head) * size;
            if (check_head(&c, rows[row], head, output))
                REQUIRE(!memcmp(alone + head * size, output, sizeof(float) * size),
                        "row %d, head %d alone", row, head);
        }
    }
}
