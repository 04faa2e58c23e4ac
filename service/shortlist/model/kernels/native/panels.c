#include "panels.h"

#include "blocks.h"

// One output's lane in one block of a panel.
typedef struct {
    half *factors;
    int8_t *multiples;
    uint8_t *lines;
} Lane;

INLINE Lane lane_at(Format format, uint8_t *panel, int lane, int block) {
    uint8_t *start = panel + block_offset(format, block);
    return (Lane){(half *)(panel + factors_offset(format, block)) + lane, (int8_t *)start + lane,
                  start + multiples_bytes(format) + 4 * lane};
}

INLINE void write_block(Format format, Lane lane, const Block *block) {
    for (int i = 0; i < factor_count(format); i++) lane.factors[i * PANEL] = block->factors[i];
    for (int i = 0; i < multiple_count(format); i++)
        lane.multiples[i * PANEL] = block->multiples[i];
    uint32_t steps[STEPS], words[8] = {0};
    memcpy(steps, block->codes, sizeof steps);
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        const Field low = low_field(format, step), high = high_field(format, step);
        words[low.line] |= (steps[step] & low.mask) << low.shift;
        if (has_high_field(format))
            words[high.line] |= (steps[step] >> low_bits(format) & high.mask) << high.shift;
    }
    for (int line = 0; line < format.bits; line++)
        memcpy(lane.lines + line * LINE_BYTES, &words[line], sizeof *words);
}

INLINE void pack_blocks(FormatId id, uint8_t *panel, int lanes, int inputs, const uint8_t *rows) {
    const Format format = formats[id];
    const int blocks = blocks_per_superblock(format), superblocks = inputs / BLOCK / blocks;
    for (int superblock = 0; superblock < superblocks; superblock++) {
        for (int lane = 0; lane < lanes; lane++) {
            const uint8_t *file =
                rows + (size_t)(lane * superblocks + superblock) * format.file_bytes;
            UNROLLED
            for (int index = 0; index < blocks; index++) {
                const Block block = read_block(id, file, index);
                write_block(format, lane_at(format, panel, lane, superblock * blocks + index),
                            &block);
            }
        }
    }
}

INLINE void pack_floats(size_t size, uint8_t *panel, int lanes, int inputs, const uint8_t *rows) {
    for (int first = 0; first < inputs; first += BLOCK)
        for (int lane = 0; lane < lanes; lane++)
            for (int i = first; i < smaller(first + BLOCK, inputs); i++)
                memcpy(panel + (i * PANEL + lane) * size, rows + (lane * inputs + i) * size, size);
}

INLINE void pack_as(FormatId id, const Weights *weights, int number, const uint8_t *file) {
    const Format format = formats[id];
    const int inputs = weights->inputs;
    const int lanes =
        smaller(PANEL, weights->outputs - number % panels_for(weights->outputs) * PANEL);
    const size_t row_bytes = (size_t)inputs / superblock_length(format) * format.file_bytes;
    const uint8_t *rows = file + first_file_row(weights, number) * row_bytes;
    uint8_t *panel = weights->panels + number * panel_bytes(weights);
    if (is_float(format))
        pack_floats(format.file_bytes, panel, lanes, inputs, rows);
    else
        pack_blocks(id, panel, lanes, inputs, rows);
}

void pack(const Weights *weights, int panel, const uint8_t *file) {
#define PACK(id)                                                                                   \
    if (weights->format == id) pack_as(id, weights, panel, file);
    EACH_FORMAT(PACK)
}

static float half_to_float(half bits) {
    const uint32_t size = bits & 0x7fff, infinite = size >= 0x7c00 ? 0x7f800000 : 0;
    const float finite = float_of(size << 13) * 0x1p112f; // The two exponents' biases differ.
    return float_of((bits ^ size) << 16 | bits_of(finite) | infinite);
}

static float float_at(FormatId id, const uint8_t *panel, int index) {
    if (id == F32) return ((const float *)panel)[index];
    const half bits = ((const half *)panel)[index];
    return id == F16 ? half_to_float(bits) : float_of((uint32_t)bits << 16);
}

// A group's scale if `which` is 0, and its minimum if that is 1.
static float scale_or_minimum(Format format, Lane lane, int group, int which) {
    if (which && !format.has_minimum) return 0;
    if (format.scaling == EXPONENT)
        return 0.5f * float_of((uint32_t)(uint8_t)*lane.multiples << 23);
    const float factor = half_to_float(lane.factors[which * PANEL]);
    switch (format.scaling) {
    case MULTIPLES: return factor * lane.multiples[(group + which) * PANEL];
    case NIBBLES: return factor * (lane.multiples[group * PANEL] >> 4 * which & 15);
    default: return factor;
    }
}

static uint32_t read_field(Lane lane, Field field) {
    return (uint32_t)load_word(lane.lines + field.line * LINE_BYTES) >> field.shift & field.mask;
}

static void unpack_block(Format format, Lane lane, float *weights) {
    const int steps = STEPS / format.groups;
    for (int group = 0; group < format.groups; group++) {
        const float scale = scale_or_minimum(format, lane, group, 0);
        const float minimum = scale_or_minimum(format, lane, group, 1);
        for (int step = group * steps; step < (group + 1) * steps; step++) {
            uint32_t codes = read_field(lane, low_field(format, step));
            if (has_high_field(format))
                codes |= read_field(lane, high_field(format, step)) << low_bits(format);
            for (int i = 0; i < 4; i++, codes >>= 8) {
                const int level = format.table ? format.table[codes & 255] : (int)(codes & 255);
                *weights++ = scale * (level - format.zero) - minimum;
            }
        }
    }
}

void unpack_row(const Weights *weights, int output, float *row) {
    const Format format = formats[weights->format];
    uint8_t *panel = weights->panels + output / PANEL * panel_bytes(weights);
    if (is_float(format)) {
        for (int i = 0; i < weights->inputs; i++)
            row[i] = float_at(weights->format, panel, i * PANEL + output % PANEL);
    } else {
        for (int block = 0; block < block_count(weights); block++)
            unpack_block(format, lane_at(format, panel, output % PANEL, block),
                         row + block * BLOCK);
    }
}
