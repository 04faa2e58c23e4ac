#include "check.h"

static double value_of_weight(Weight weight) {
    return weight.scale * weight.level - weight.minimum;
}

static void fill_inputs(float *row, int length) {
    for (int first = 0; first < length; first += BLOCK) {
        const int kind = below(8), count = smaller(BLOCK, length - first);
        for (int i = first; i < first + count; i++)
            row[i] = kind == 0 ? 0 : kind == 1 ? 3 : kind == 2 ? -3 : (float)between(-1, 1);
        if (kind == 3) row[first + below(count)] = 1000;
    }
}

// The threads run one after another, so the first to multiply takes the others' tasks too.
static Matmul compute(const Kernels *kernels, const Weights *weights, Rows rows) {
    const int threads = ONE_OF(1, 2, 3, 7), first = below(threads), count = row_count(&rows);
    static Counter counters[8]; // Each matmul must leave them ready for the next.
    const Matmul matmul = {
        .weights = weights,
        .rows = rows,
        .tiling = tile_rows(&rows, allocate(tiling_bytes(&rows))),
        .prepared = allocate(sizeof(InputBlock) * count * block_count(weights)),
        .counters = counters,
        .output = allocate(sizeof(float) * count * weights->outputs),
    };
    for (int t = 0; t < threads; t++) kernels->prepare_inputs(&matmul, (Thread){t, threads});
    for (int t = 0; t < threads; t++)
        kernels->multiply(&matmul, (Thread){(first + t) % threads, threads});
    return matmul;
}

// What the kernels round input i of a lone row to, which is held to be within half a step of it.
static double rounded_input(const Kernels *kernels, const Matmul *alone, int i) {
    const Format format = formats[alone->weights->format];
    const float *input = alone->rows.data;
    if (is_float(format)) return input[i];
    const InputBlock *block = &alone->prepared[i / BLOCK];
    const bool is_avx2 = !strcmp(kernels->name, "avx2");
    const bool by_quarters = is_avx2 && level_bits(format) == 8;
    const bool is_power_of_two = !is_avx2 && blocks_per_superblock(format) > 1;
    const double step =
        (double)block->scale * (by_quarters ? (int16_t)block->multipliers[i % BLOCK / 8] : 1);
    const double rounded = block->codes[i % BLOCK] * step;
    double largest = 0;
    for (int j = 0; j < BLOCK; j++) largest = fmax(largest, fabsf(input[i - i % BLOCK + j]));
    REQUIRE(step <= largest / 127 *
                        (by_quarters       ? 2 * 65 / 64.0
                         : is_power_of_two ? 2
                                           : 1) *
                        1.0001,
            "input %d", i);
    REQUIRE(fabs(rounded - input[i]) <= step * 0.5001, "input %d", i);
    return rounded;
}

// Returns the weights that it has packed, by matrix, output and input.
static Weight *fill_weights(Weights *weights) {
    const Format format = formats[weights->format];
    const int count = weights->matrices * weights->outputs * weights->inputs;
    const int length = superblock_length(format),
              panels = weights->matrices * panels_for(weights->outputs);
    uint8_t *file = allocate((size_t)count / length * format.file_bytes);
    Weight *values = allocate(sizeof(Weight) * count);
    for (int i = 0; i < count; i += length)
        random_weights(weights->format, file + i / length * format.file_bytes, values + i);
    const size_t bytes = panels * panel_bytes(weights);
    weights->panels = memset(allocate(bytes), 0, bytes);
    for (int panel = 0; panel < panels; panel++) pack(weights, panel, file);
    return values;
}

static void check_unpacking(const Weights *weights, const Weight *values) {
    float *row = allocate(sizeof(float) * weights->inputs);
    for (int o = 0; o < weights->outputs; o++) {
        unpack_row(weights, o, row);
        for (int i = 0; i < weights->inputs; i++, values++)
            REQUIRE(row[i] == (float)value_of_weight(*values), "weight %d, %d", o, i);
    }
}

static void check_row(const Kernels *kernels, const Matmul *alone, const Weight *values) {
    const Weights *weights = alone->weights;
    const Format format = formats[weights->format];
    // Each float's product is rounded as it is added, and so are a group's scaled sum and minimum.
    const int roundings = is_float(format)
                              ? weights->inputs
                              : weights->inputs / BLOCK * format.groups * (1 + format.has_minimum);
    const int moved = format.has_minimum && format.bits == 5 ? 2 * 16 : 0; // By 16, and back.
    double rounded[weights->inputs];
    for (int i = 0; i < weights->inputs; i++) rounded[i] = rounded_input(kernels, alone, i);
    for (int o = 0; o < weights->outputs; o++) {
        double expected = 0, size = 0;
        for (int i = 0; i < weights->inputs; i++, values++) {
            expected += value_of_weight(*values) * rounded[i];
            size += (fabs(values->scale) * (fabs(values->level) + moved) + fabs(values->minimum)) *
                    fabs(rounded[i]);
        }
        REQUIRE(fabs(alone->output[o] - expected) <= size * 0x1p-24 * (roundings + 4),
                "format %d, output %d: %.9g for %.9g", weights->format, o, alone->output[o],
                expected);
    }
}

// Rows for one matrix, for a matrix per head, or for experts with an input each or one between
// them.
static Rows random_rows(int length) {
    enum {
        DENSE,
        HEADS,
        EXPERTS,
        SHARED_INPUT
    } kind = ONE_OF(DENSE, DENSE, HEADS, EXPERTS, SHARED_INPUT);
    const int tokens = ONE_OF(1, 2, 3, 4, 8, 5, 6, 33, 89, 90, 150),
              matrices = kind == DENSE ? 1 : ONE_OF(2, 5);
    Rows rows = {.outer = 1, .inner = tokens, .matrices = matrices};
    if (kind == HEADS) rows.outer = matrices * ONE_OF(1, 2), rows.inner = tokens / 4 + 1;
    if (kind >= EXPERTS) {
        rows.outer = tokens, rows.inner = ONE_OF(1, 2, 3),
        rows.choices_stride = rows.inner + below(3);
        int32_t *choices = allocate(sizeof *choices * tokens * rows.choices_stride);
        for (int row = 0; row < row_count(&rows); row++) // The first experts are the most popular.
            choices[row / rows.inner * rows.choices_stride + row % rows.inner] =
                below(1 + below(matrices));
        rows.choices = choices;
    }
    rows.inner_stride = kind == SHARED_INPUT ? 0 : length + ONE_OF(0, 0, 5);
    rows.outer_stride = (rows.inner - 1) * rows.inner_stride + length;
    rows.data = allocate(sizeof(float) * rows.outer * rows.outer_stride);
    for (int row = 0; row < row_count(&rows); row++)
        fill_inputs((float *)input_of(&rows, row), length);
    return rows;
}

void check_matmul(const Kernels *kernels) {
    Weights weights = {.format = below(FORMATS)};
    const Format format = formats[weights.format];
    weights.outputs = ONE_OF(1, 3, 31, 32, 33, 35, 70);
    weights.inputs =
        is_float(format) ? ONE_OF(1, 4, 16, 33, 100) : superblock_length(format) * ONE_OF(1, 2, 3);
    const Rows rows = random_rows(weights.inputs);
    weights.matrices = rows.matrices;
    const Weight *values = fill_weights(&weights);
    check_unpacking(&weights, values);

    float *spoilt = below(2) ? (float *)input_of(&rows, below(row_count(&rows))) : NULL;
    if (spoilt) spoilt[below(weights.inputs)] = below(2) ? NAN : INFINITY;

    const float *output = compute(kernels, &weights, rows).output;
    for (int row = 0; row < row_count(&rows); row++, output += weights.outputs) {
        if (input_of(&rows, row) == spoilt) {
            for (int o = 0; o < weights.outputs; o++) REQUIRE(!isfinite(output[o]), "row %d", row);
            continue;
        }
        const int outer = row / rows.inner;
        const int32_t matrix = rows.choices
                                   ? rows.choices[outer * rows.choices_stride + row % rows.inner]
                                   : outer / (rows.outer / rows.matrices);
        const Rows lone = {1, 1, rows.matrices, .data = input_of(&rows, row), .choices = &matrix};
        const Matmul alone = compute(kernels, &weights, lone);
        check_row(kernels, &alone, values + matrix * weights.outputs * weights.inputs);
        REQUIRE(!memcmp(alone.output, output, sizeof(float) * weights.outputs), "row %d alone",
                row);
    }
}
