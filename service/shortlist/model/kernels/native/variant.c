// Compiled once for each instruction set, with SIMD_LAYER, VARIANT and VARIANT_NAME set.
#include "algorithms/attention.h"
#include "algorithms/softmax.h"
#ifdef STRIP
#include "algorithms/matmul.h"
#endif

const Kernels VARIANT = {
    .name = VARIANT_NAME,
#ifdef STRIP
    .prepare_inputs = prepare_inputs,
    .multiply = multiply,
#endif
    .read_mask = read_mask,
    .attention_scratch = attention_scratch,
    .attend = attend,
    .summarise = summarise,
    .add_up = add_up,
    .gather = gather,
};
