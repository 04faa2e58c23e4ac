// One model's packed weights, which take the place of the file's pages in memory.
#pragma once

#include "ggml_abi.h"
#include "kernels.h"

typedef struct Store Store;

// NULL if there is no memory.
EXPORT Store *shortlist_store_new(const Ggml *ggml);
EXPORT void shortlist_store_free(Store *store);

// Whether there is a store, and the tensor is in a mapped file, in a format that we support.
bool can_pack(const Store *store, const Tensor *tensor);

// Packs the weights once, and leaves the Weights in their `extra`. False if memory runs out.
bool ensure_packed(Store *store, Tensor *tensor, int threads);

// Gives the whole pages in a range back to the system. On their next use, a file's pages are read
// from the file again, and other pages may have become zeros.
void release_pages(void *start, size_t bytes);
