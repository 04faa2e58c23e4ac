// Compiles only if our account of ggml's binary interface agrees with its installed headers.
#include <ggml-cpu.h>

#include "ggml_abi.h"

#define SAME_VALUE(name) _Static_assert((int)name == (int)GGML_##name, #name)
#define SAME_FIELD(name)                                                                           \
    _Static_assert(offsetof(Tensor, name) == offsetof(struct ggml_tensor, name) &&                 \
                       sizeof((Tensor *)0)->name == sizeof((struct ggml_tensor *)0)->name,         \
                   #name)

SAME_VALUE(TYPE_F32);
SAME_VALUE(TYPE_F16);
SAME_VALUE(OP_NONE);
SAME_VALUE(OP_MUL);
SAME_VALUE(OP_MUL_MAT);
SAME_VALUE(OP_MUL_MAT_ID);
SAME_VALUE(OP_GET_ROWS);
SAME_VALUE(OP_TOP_K);
SAME_VALUE(OP_FLASH_ATTN_EXT);
SAME_VALUE(OP_CUSTOM);
_Static_assert(ON_EVERY_THREAD == GGML_N_TASKS_MAX, "ON_EVERY_THREAD");
_Static_assert(GGML_TYPE_COUNT <= (int)MOST_TYPES, "the hook keeps a count for each type");

SAME_FIELD(type);
SAME_FIELD(buffer);
SAME_FIELD(ne);
SAME_FIELD(nb);
SAME_FIELD(op);
SAME_FIELD(op_params);
SAME_FIELD(src);
SAME_FIELD(view_src);
SAME_FIELD(data);
SAME_FIELD(name);
SAME_FIELD(extra);

#define SAME_TRAIT(name)                                                                           \
    _Static_assert(offsetof(TypeTraits, name) == offsetof(struct ggml_type_traits_cpu, name), #name)
#define SAME_TYPE(ours, theirs) _Static_assert(_Generic(ours, theirs: 1, default: 0), #theirs)

SAME_TRAIT(from_float);
SAME_TRAIT(vec_dot);
SAME_TRAIT(vec_dot_type);
SAME_TYPE(((TypeTraits *)0)->from_float, ggml_from_float_t);
SAME_TYPE(((TypeTraits *)0)->vec_dot, ggml_vec_dot_t);
