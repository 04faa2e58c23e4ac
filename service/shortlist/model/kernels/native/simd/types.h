// Vectors of LANES words, in the extension of C that GCC and Clang share. Operators work lane by
// lane, a comparison gives all ones or zero, and a cast keeps the bits.
#pragma once

#include "../scalars.h"

enum { HALF_LANES = 2 * LANES };

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vword __attribute__((vector_size(4 * LANES)));
typedef int16_t vhalf __attribute__((vector_size(4 * LANES))); // The bits of halves.
