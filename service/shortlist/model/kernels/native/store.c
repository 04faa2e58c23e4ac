#include "store.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// Many matrices share a region, so that small ones get huge pages too. Unused pages cost nothing.
enum { REGION_BYTES = 256 << 20 };

// A thread packs this much at a time, and then releases that part of the file. It is a huge page.
enum { CHUNK_BYTES = 2 << 20 };

typedef struct Region {
    struct Region *previous;
    size_t bytes, used;
} Region;

struct Store {
    const Ggml *ggml;
    Region *region;
};

Store *shortlist_store_new(const Ggml *ggml) {
    Store *store = malloc(sizeof *store);
    if (store) *store = (Store){ggml, NULL};
    return store;
}

void shortlist_store_free(Store *store) {
    for (Region *region = store->region, *previous; region; region = previous) {
        previous = region->previous;
        munmap(region, region->bytes);
    }
    free(store);
}

// Returns zeroed memory. `bytes` is a whole number of cache lines.
static uint8_t *allocate(Store *store, size_t bytes) {
    Region *region = store->region;
    if (!region || region->used + bytes > region->bytes) {
        size_t size = bytes + REGION_BYTES;
        region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (region == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
        madvise(region, size, MADV_HUGEPAGE);
#endif
        *region = (Region){store->region, size, CACHE_LINE};
        store->region = region;
    }
    region->used += bytes;
    return (uint8_t *)region + region->used - bytes;
}

// Calls madvise on the whole pages within a range.
static void advise(void *start, size_t bytes, int advice) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t first = ((uintptr_t)start + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)start + bytes) / page * page;
    if (first < end) madvise((void *)first, end - first, advice);
}

static FormatId format_of(const Tensor *tensor) {
    FormatId format = 0;
    while (format < FORMATS && formats[format].gguf_type != tensor->type) format++;
    return format;
}

bool can_pack(const Store *store, const Tensor *tensor) {
    return store && format_of(tensor) < FORMATS && tensor->op == OP_NONE && tensor->ne[3] == 1 &&
           !strcmp(store->ggml->buffer_name(tensor->buffer), "CPU_Mapped");
}

typedef struct {
    const Tensor *tensor;
    const Weights *weights;
    int panels, panels_per_chunk;
    atomic_int next_panel;
} Packing;

// The file stays mapped, so any operation that is not ours still finds the weights as they were.
static void *pack_chunks(void *argument) {
    Packing *packing = argument;
    uint8_t *file = packing->tensor->data;
    const size_t row_bytes = packing->tensor->nb[1];
    const int count = packing->panels_per_chunk;
    for (int first; (first = atomic_fetch_add(&packing->next_panel, count)) < packing->panels;) {
        const int end = smaller(first + count, packing->panels);
        for (int panel = first; panel < end; panel++) pack(packing->weights, panel, file);
        const size_t start = first_file_row(packing->weights, first) * row_bytes;
        release_pages(file + start, first_file_row(packing->weights, end) * row_bytes - start);
    }
    return NULL;
}

// If a thread cannot be started, the others do its part.
static void pack_on_threads(Packing *packing, int threads) {
    const int wanted = smaller(threads - 1, (packing->panels - 1) / packing->panels_per_chunk);
    pthread_t helpers[wanted + 1];
    int started = 0;
    while (started < wanted && !pthread_create(&helpers[started], NULL, pack_chunks, packing))
        started++;
    pack_chunks(packing);
    while (started--) pthread_join(helpers[started], NULL);
}

bool ensure_packed(Store *store, Tensor *tensor, int threads) {
    if (tensor->extra) return true;
    Weights weights = {format_of(tensor), (int)tensor->ne[2], (int)tensor->ne[1],
                       (int)tensor->ne[0], NULL};
    const int panels = weights.matrices * panels_for(weights.outputs);
    uint8_t *memory = allocate(store, CACHE_LINE + whole_lines(panels * panel_bytes(&weights)));
    if (!memory) return false;
    weights.panels = memory + CACHE_LINE;
    pack_on_threads(
        &(Packing){tensor, &weights, panels, (int)(CHUNK_BYTES / panel_bytes(&weights)) + 1, 0},
        threads);
    tensor->extra = memcpy(memory, &weights, sizeof weights);
    // MADV_RANDOM keeps a page fault on a neighbouring tensor from mapping these pages in again.
    advise(tensor->data, tensor->nb[3], MADV_RANDOM);
    release_pages(tensor->data, tensor->nb[3]);
    return true;
}

void release_pages(void *start, size_t bytes) { advise(start, bytes, MADV_DONTNEED); }
