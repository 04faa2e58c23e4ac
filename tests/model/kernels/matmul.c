#include "check.h"

typedef struct {
    double scale;
    int code;
    double minimum;
} Weight;

static double value_of_weight(Weight weight) { return weight.scale * weight.code - weight.minimum; }

static double half_at(const uint8_t *bytes) { return value_of((half)(bytes[0] | bytes[1] << 8)); }

static int six_bits(const uint8_t *packed, int block, int which) {
    if (block < 4) return packed[block + 4 * which] % 64;
    int low = which ? packed[block + 4] / 16 : packed[block + 4] % 16;
    return low + packed[block - 4 + 4 * which] / 64 * 16;
}

static int nibble(uint8_t byte, bool high) { return high ? byte / 16 : byte % 16; }

// Weight i of a superblock, by the definition of its format.
static Weight weight_at(FormatId format, const uint8_t *s, int i) {
    if (format == Q8_0) return (Weight){half_at(s), (int8_t)s[2 + i], 0};
    if (format == Q4_0) return (Weight){half_at(s), nibble(s[2 + i % 16], i >= 16) - 8, 0};
    if (format == Q5_0) {
        int code = nibble(s[6 + i % 16], i >= 16) + 16 * (s[2 + i / 8] >> i % 8 & 1);
        return (Weight){half_at(s), code - 16, 0};
    }
    if (format == Q6_K) {
        int low = nibble(s[i / 128 * 64 + i % 64], i % 128 >= 64);
        int high = s[128 + i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3;
        return (Weight){half_at(s + 208) * (int8_t)s[192 + i / 16], low + 16 * high - 32, 0};
    }
    int code = nibble(s[(format == Q5_K ? 48 : 16) + i / 64 * 32 + i % 32], i % 64 >= 32);
    if (format == Q5_K) code += 16 * (s[16 + i % 32] >> i / 32 & 1);
    return (Weight){half_at(s) * six_bits(s + 4, i / 32, 0), code,
                    half_at(s + 2) * six_bits(s + 4, i / 32, 1)};
}

// Extreme codes, against extreme inputs, are what could saturate a narrow sum.
static void fill_superblock(FormatId format, uint8_t *superblock) {
    int extreme = ONE_OF(-1, -1, -1, 0x00, 0x7f, 0x80, 0xff);
    for (int i = 0; i < formats[format].file_bytes; i++)
        superblock[i] = (uint8_t)(extreme < 0 ? below(256) : extreme);
    half factors[2] = {random_half(ONE_OF(-14, -6, -6, 2)), random_half(-6)};
    memcpy(superblock + (format == Q6_K ? 208 : 0), factors, formats[format].has_minimum ? 4 : 2);
}

static void fill_inputs(float *block) {
    int kind = below(8);
    for (int i = 0; i < BLOCK; i++)
        block[i] = kind == 0 ? 0 : kind == 1 ? 3 : kind == 2 ? -3 : (float)between(-1, 1);
    if (kind == 3) block[below(BLOCK)] = 1000;
}

// What the kernels round a row to, which is held to be within half a step of the row.
static void round_to_bytes(const Kernels *kernels, const Matrix *matrix, const float *input,
                           double *rounded) {
    InputBlock blocks[matrix->inputs / BLOCK];
    kernels->round_inputs(&(Matmul){matrix, 1, input, 0, blocks, NULL}, (Thread){0, 1});
    const bool by_quarters = matrix->format == Q8_0 && !strcmp(kernels->name, "avx2");
    for (int i = 0; i < matrix->inputs; i++) {
        const InputBlock *block = &blocks[i / BLOCK];
        double largest = 0,
               step = (double)block->scale * (int16_t)block->multipliers[i % BLOCK / 8];
        for (int j = 0; j < BLOCK; j++) largest = fmax(largest, fabsf(input[i - i % BLOCK + j]));
        rounded[i] = block->codes[i % BLOCK] * step;
        REQUIRE(step <= largest / 127 * (by_quarters ? 2 * 65 / 64.0 : 1) * 1.0001, "input %d", i);
        REQUIRE(fabs(rounded[i] - input[i]) <= step * 0.5001, "input %d", i);
    }
}

static float *compute(const Kernels *kernels, Matmul matmul) {
    size_t blocks = (size_t)matmul.rows * matmul.weights->inputs / BLOCK;
    matmul.rounded = allocate(blocks * sizeof(InputBlock));
    matmul.output = allocate(sizeof(float) * matmul.rows * matmul.weights->outputs);
    int threads = ONE_OF(1, 2, 3, 7);
    for (int t = 0; t < threads; t++) kernels->round_inputs(&matmul, (Thread){t, threads});
    for (int t = 0; t < threads; t++) kernels->multiply(&matmul, (Thread){t, threads});
    return matmul.output;
}

// Returns the weights that it has packed, by output and then input.
static Weight *fill_matrix(Matrix *matrix) {
    const Format format = formats[matrix->format];
    const int count = matrix->outputs * matrix->inputs, length = format.blocks * BLOCK;
    uint8_t *file = allocate((size_t)count / length * format.file_bytes);
    Weight *weights = allocate(sizeof(Weight) * count);
    for (int i = 0; i < count; i++) {
        uint8_t *superblock = file + i / length * format.file_bytes;
        if (i % length == 0) fill_superblock(matrix->format, superblock);
        weights[i] = weight_at(matrix->format, superblock, i % length);
    }
    size_t bytes = panel_count(matrix) * panel_bytes(matrix);
    matrix->panels = memset(allocate(bytes), 0, bytes);
    pack(matrix, file);
    return weights;
}

static void check_unpacking(const Matrix *matrix, const Weight *weights) {
    float *row = allocate(sizeof(float) * matrix->inputs);
    for (int o = 0; o < matrix->outputs; o++) {
        unpack_row(matrix, o, row);
        for (int i = 0; i < matrix->inputs; i++, weights++)
            REQUIRE(row[i] == (float)value_of_weight(*weights), "weight %d, %d", o, i);
    }
}

static void check_row(const Kernels *kernels, const Matrix *matrix, const Weight *weights,
                      const float *input, const float *output) {
    double rounded[matrix->inputs];
    round_to_bytes(kernels, matrix, input, rounded);
    for (int o = 0; o < matrix->outputs; o++) {
        double expected = 0, size = 0;
        for (int i = 0; i < matrix->inputs; i++, weights++) {
            expected += value_of_weight(*weights) * rounded[i];
            // Q5_K's codes are moved by 16, and its minimum moves them back.
            int code = abs(weights->code) + (matrix->format == Q5_K ? 2 * 16 : 0);
            size += (fabs(weights->scale) * code + fabs(weights->minimum)) * fabs(rounded[i]);
        }
        double tolerance = size * 0x1p-24 * (matrix->inputs / BLOCK + 4); // A rounding a block.
        REQUIRE(fabs(output[o] - expected) <= tolerance, "format %d, output %d: %.9g for %.9g",
                matrix->format, o, output[o], expected);
    }
}

void check_matmul(const Kernels *kernels) {
    Matrix matrix = {.format = below(FORMATS)};
    matrix.outputs = ONE_OF(1, 3, 31, 32, 33, 35, 70);
    matrix.inputs = formats[matrix.format].blocks * BLOCK * ONE_OF(1, 2, 3);
    const Weight *weights = fill_matrix(&matrix);
    check_unpacking(&matrix, weights);

    const int rows = ONE_OF(1, 2, 3, 8, 33, 64, 65, 130);
    const size_t stride = matrix.inputs + ONE_OF(0, 0, 5);
    float *input = allocate(sizeof(float) * ((rows - 1) * stride + matrix.inputs));
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < matrix.inputs; i += BLOCK) fill_inputs(input + row * stride + i);
    const int spoilt = below(2 * rows);
    if (spoilt < rows) input[spoilt * stride + below(matrix.inputs)] = below(2) ? NAN : INFINITY;

    const float *together = compute(kernels, (Matmul){&matrix, rows, input, stride, NULL, NULL});
    for (int row = 0; row < rows; row++) {
        const float *own = input + row * stride, *output = together + row * matrix.outputs;
        if (row == spoilt) {
            for (int o = 0; o < matrix.outputs; o++) REQUIRE(!isfinite(output[o]), "row %d", row);
            continue;
        }
        check_row(kernels, &matrix, weights, own, output);
        const float *alone = compute(kernels, (Matmul){&matrix, 1, own, stride, NULL, NULL});
        REQUIRE(!memcmp(alone, output, sizeof(float) * matrix.outputs), "row %d alone", row);
    }
}
