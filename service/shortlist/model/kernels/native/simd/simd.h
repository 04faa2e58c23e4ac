// The layer between the algorithms and an instruction set. The file that SIMD_LAYER names defines:
//
//   LANES                        Floats in a vector.
//   TILE_QUERIES                 How many pairs of vectors can be summed in registers: 6 or 12.
//   FUSED                        Whether multiply_add rounds only once.
//   multiply_add(a, b, c)        a * b + c.
//   maximum(a, b)                NaN if b is.
//   load_halves(address)         LANES halves, as floats.
//   maximum_integers(a, b)       The maximum of halves, compared by their bits.
//   gather_eights(start, stride) A vector of eight halves from every `stride`.
//   zip_low(a, b), zip_high      In each eight halves, the first or last four of a and b in turn.
//   equal_bits(halves, value)    A bit for each half that has this value.
//
// A layer that can multiply bytes also defines:
//
//   STRIP, STRIP_ROWS            Vectors of outputs, by rows, whose sums fit in registers.
//   SIGNED_WEIGHTS               Whether dot takes 8-bit weights signed.
//   PAIRS_SATURATE               Whether, against 8-bit weights, each pair of inputs must add up to
//                                no more than 128 in magnitude.
//   load_bytes(address)          LANES signed bytes, as integers.
//   store_bytes(address, values) The reverse, for values that fit.
//   load_shorts(address)         LANES unsigned 16-bit numbers, as words.
//   look_up(table, codes)        For each byte, which is under 16, that byte of the table.
//   dot(sums, weights, inputs, step, multiplier, bits)
//                                Adds to each lane its four weights times the step's inputs, and
//                                where pairs saturate, times the multiplier.
//   start_dots(first, second, bits), end_dots(sums, bits)
//                                Into and out of the form in which dot keeps sums. The first and
//                                second pairs of each four start at these values.
#pragma once

#include SIMD_LAYER

INLINE vfloat splat(float value) { return value - (vfloat){0}; }

INLINE vfloat load(const float *address) {
    vfloat vector;
    memcpy(&vector, address, sizeof vector);
    return vector;
}

INLINE void store(float *address, vfloat vector) { memcpy(address, &vector, sizeof vector); }

INLINE vword load_words(const void *address) {
    vword vector;
    memcpy(&vector, address, sizeof vector);
    return vector;
}

// Reads no more than `count` halves. The other lanes are 0.
INLINE vhalf load_some_halves(const half *address, int count) {
    if (count >= HALF_LANES) return (vhalf)load_words(address);
    vhalf vector = {0};
    memcpy(&vector, address, (size_t)count * sizeof(half));
    return vector;
}

INLINE void store_as_floats(float *address, vhalf vector) {
    half halves[HALF_LANES];
    memcpy(halves, &vector, sizeof vector);
    store(address, load_halves(halves));
    store(address + LANES, load_halves(halves + LANES));
}

INLINE vfloat to_floats(vint integers) { return __builtin_convertvector(integers, vfloat); }

// The compiler makes one shuffle of this.
INLINE vfloat swap_lanes(vfloat vector, int distance) {
    vfloat swapped = vector;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) swapped[lane] = vector[lane ^ distance];
    return swapped;
}

// Halves the lanes until one is left, which takes far fewer steps than going through them.
INLINE float largest_lane(vfloat vector) {
    UNROLLED
    for (int distance = LANES / 2; distance; distance /= 2)
        vector = maximum(swap_lanes(vector, distance), vector);
    return vector[0];
}

INLINE float sum_of_lanes(vfloat vector) {
    UNROLLED
    for (int distance = LANES / 2; distance; distance /= 2) vector += swap_lanes(vector, distance);
    return vector[0];
}

// Adding this to a float of less than 2^22 rounds it to an integer, and leaves that in its low
// bits.
#define ROUNDER 0x1.8p23f

// e^x, to a few units in the last place, for x from -87 to 0. NaN stays NaN.
INLINE vfloat exponential(vfloat x) {
    vfloat rounded = multiply_add(x, splat(1.44269504f), splat(ROUNDER));
    vfloat octaves = rounded - ROUNDER;
    // ln 2 in two parts, the first so short that its product is exact.
    vfloat rest = multiply_add(octaves, splat(-0x1.62e4p-1f), x);
    rest = multiply_add(octaves, splat(-0x1.7f7d1cp-20f), rest);
    static const float taylor[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vfloat sum = splat(taylor[0]);
    UNROLLED
    for (int term = 1; term < 7; term++) sum = multiply_add(sum, rest, splat(taylor[term]));
    return sum * (vfloat)(((vword)rounded + 127) << 23);
}
