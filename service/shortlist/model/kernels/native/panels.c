#include "panels.h"

#include <math.h>
#include <string.h>

// One output's lane in one block of a panel.
typedef struct {
    half *factors;
    int8_t *multiples;
    uint32_t *lines;
} Lane;

INLINE Lane lane_at(const Matrix *matrix, Format format, int output, int block) {
    uint8_t *panel = matrix->panels + output / PANEL * panel_bytes(matrix);
    uint8_t *start = panel + block_offset(format, block);
    int lane = output % PANEL;
    return (Lane){(half *)(panel + factors_offset(format, block)) + lane, (int8_t *)start + lane,
                  (uint32_t *)(start + multiples_bytes(format)) + lane};
}

INLINE void put(Lane lane, Field field, uint32_t codes) {
    lane.lines[field.line * PANEL] |= (codes & field.mask) << field.shift;
}

INLINE uint32_t get(Lane lane, Field field) {
    return lane.lines[field.line * PANEL] >> field.shift & field.mask;
}

void pack(const Matrix *matrix, const uint8_t *rows) {
    const Format format = formats[matrix->format];
    for (int output = 0; output < matrix->outputs; output++) {
        for (int index = 0; index < matrix->inputs / BLOCK; index++) {
            Block block = read_block(matrix->format, rows, index % format.blocks);
            if ((index + 1) % format.blocks == 0) rows += format.file_bytes;
            Lane lane = lane_at(matrix, format, output, index);
            lane.factors[0] = block.factors[0];
            if (format.has_minimum) lane.factors[PANEL] = block.factors[1];
            if (format.blocks > 1) {
                lane.multiples[0] = block.multiples[0];
                lane.multiples[PANEL] = block.multiples[1];
            }
            for (int step = 0; step < STEPS; step++) {
                uint32_t codes;
                memcpy(&codes, block.codes + 4 * step, sizeof codes);
                put(lane, low_field(format, step), codes);
                if (has_high_field(format)) put(lane, high_field(format, step), codes >> 4);
            }
        }
    }
}

static float half_to_float(half bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                : ldexpf((float)fraction, -24);
    return bits >> 15 ? -size : size;
}

void unpack_row(const Matrix *matrix, int output, float *weights) {
    const Format format = formats[matrix->format];
    for (int index = 0; index < matrix->inputs / BLOCK; index++) {
        Lane lane = lane_at(matrix, format, output, index);
        float factor = half_to_float(lane.factors[0]), minimum = 0;
        if (format.has_minimum)
            minimum = half_to_float(lane.factors[PANEL]) * lane.multiples[PANEL];
        for (int step = 0; step < STEPS; step++) {
            int group = step * format.groups / STEPS;
            float scale = format.blocks > 1 ? factor * lane.multiples[group * PANEL] : factor;
            uint32_t word = get(lane, low_field(format, step));
            if (has_high_field(format)) word |= get(lane, high_field(format, step)) << 4;
            uint8_t codes[4];
            memcpy(codes, &word, sizeof codes);
            for (int i = 0; i < 4; i++) *weights++ = scale * (codes[i] - format.zero) - minimum;
        }
    }
}
