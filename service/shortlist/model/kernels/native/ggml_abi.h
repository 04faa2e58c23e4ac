// The part of ggml's binary interface that the hook needs, for the pinned llama-cpp-python.
//
// ggml's own headers would make llama.cpp a dependency of the build, to be compiled twice.
// tests/model/kernels/abi.c checks this file against them.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { TYPE_F32 = 0, TYPE_F16 = 1 };

enum {
    OP_NONE = 0,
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
