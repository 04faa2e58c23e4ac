// One model's packed weights, which take the place of the file's pages in memory.
#pragma once

#include "ggml_abi.h"
#include "kernels.h"

typedef struct Store Store;

// `buffer_name` is ggml_backend_buffer_name. NULL if there is no memory.
EXPORT Store *shortlist_store_new(const char *(*buffer_name)(void *));
EXPORT void shortlist_store_free(Store *store);

// Whether the tensor is a matrix in a mapped file, in a format that the matmul kernels support.
bool can_pack(const Store *store, const Tensor *weights);

// Packs the weights once, and leaves the Matrix in their `extra`. False if memory runs out.
bool ensure_packed(Store *store, Tensor *weights);

// Gives the whole pages in a range back to the system. On their next use, a file's pages are read
// from the file again, and other pages may have become zeros.
void release_pages(void *start, size_t bytes);
