#include "store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Many matrices share a region, so that small ones get huge pages too. Unused pages cost nothing.
enum { REGION_BYTES = 256 << 20 };

typedef struct Region {
    struct Region *previous;
    size_t bytes, used;
} Region;

struct Store {
    const char *(*buffer_name)(void *);
    Region *region;
};

Store *shortlist_store_new(const char *(*buffer_name)(void *)) {
    Store *store = malloc(sizeof *store);
    if (store) *store = (Store){buffer_name, NULL};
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

static FormatId format_of(const Tensor *weights) {
    FormatId format = 0;
    while (format < FORMATS && formats[format].gguf_type != weights->type) format++;
    return format;
}

bool can_pack(const Store *store, const Tensor *weights) {
    return format_of(weights) < FORMATS && weights->op == OP_NONE && weights->ne[2] == 1 &&
           weights->ne[3] == 1 && !strcmp(store->buffer_name(weights->buffer), "CPU_Mapped");
}

bool ensure_packed(Store *store, Tensor *weights) {
    if (weights->extra) return true;
    Matrix matrix = {format_of(weights), (int)weights->ne[1], (int)weights->ne[0], NULL};
    uint8_t *memory = allocate(store, CACHE_LINE + panel_count(&matrix) * panel_bytes(&matrix));
    if (!memory) return false;
    matrix.panels = memory + CACHE_LINE;
    pack(&matrix, weights->data);
    weights->extra = memcpy(memory, &matrix, sizeof matrix);
    // The mapping stays, so any operation that is not ours still finds the weights as they were.
    // MADV_RANDOM keeps a page fault on a neighbouring tensor from mapping these pages in again.
    advise(weights->data, weights->nb[2], MADV_RANDOM);
    release_pages(weights->data, weights->nb[2]);
    return true;
}

void release_pages(void *start, size_t bytes) { advise(start, bytes, MADV_DONTNEED); }
