// The part of ggml's binary interface that the hook needs, for the pinned llama-cpp-python.
//
// ggml's own headers would make llama.cpp a dependency of the build, to be compiled twice.
// tests/model/kernels/abi.c checks this file against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TYPE_F32 = 0, TYPE_F16 = 1, MOST_TYPES = 64 };

enum {
    OP_NONE = 0,
    OP_MUL = 7,
    OP_MUL_MAT = 29,
    OP_MUL_MAT_ID = 30,
    OP_GET_ROWS = 40,
    OP_TOP_K = 70,
    OP_FLASH_ATTN_EXT = 74,
    OP_CUSTOM = 95,
};

enum { ON_EVERY_THREAD = -1 };

typedef struct Tensor {
    int type;
    void *buffer;
    int64_t ne[4]; // Elements along each dimension, the innermost first.
    size_t nb[4];  // Strides, in bytes.
    int op;
    int32_t op_params[16];
    int32_t flags;
    struct Tensor *src[10];
    struct Tensor *view_src;
    size_t view_offs;
    void *data;
    char name[64];
    void *extra; // For a backend's use. The CPU backend leaves it alone in mapped weights.
} Tensor;

// How ggml's CPU backend multiplies one type.
typedef struct {
    void (*from_float)(const float *from, void *to, int64_t length);
    void (*vec_dot)(int length, float *sum, size_t, const void *weights, size_t, const void *input,
                    size_t, int rows);
    int vec_dot_type; // What the input must be converted to.
} TypeTraits;

// The functions that the hook calls. Python passes them in, so this library links to no ggml.
typedef struct {
    const char *(*buffer_name)(void *buffer);
    const TypeTraits *(*traits)(int type);
    size_t (*row_size)(int type, int64_t length);
} Ggml;

typedef void CustomOp(Tensor *node, int thread, int threads, void *argument);

// The first parameters of an OP_CUSTOM node.
typedef struct {
    CustomOp *function;
    int threads;
    void *argument;
} CustomParams;

// The first parameters of an OP_FLASH_ATTN_EXT node.
typedef struct {
    float scale, max_bias, softcap;
} AttentionParams;
