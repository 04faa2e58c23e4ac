// check VARIANT SEEDS: runs every property on that many seeds, and prints a line for each property.
#include "check.h"

enum { MOST_ALLOCATIONS = 4096 };

static const char *property;
static int seed;
static uint64_t state;
static void *allocations[MOST_ALLOCATIONS];
static int allocation_count;

void fail(const char *condition) {
    fprintf(stderr, "\n%s, seed %d: not %s\n", property, seed, condition);
    _Exit(1);
}

int below(int limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 32) * (uint64_t)limit >> 32);
}

double between(double low, double high) { return low + (high - low) * below(1 << 30) / (1 << 30); }

half random_half(int exponent) {
    int biased = exponent + 15 - below(4);
    return (half)(below(2) << 15 | (biased > 0 ? biased : 0) << 10 | below(1024));
}

double value_of(half bits) {
    int biased = bits >> 10 & 31;
    double fraction = (bits & 1023) / 1024.0;
    double size = biased ? ldexp(1 + fraction, biased - 15) : ldexp(fraction, -14);
    if (biased == 31) size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

void *allocate(size_t bytes) {
    void *memory;
    REQUIRE(allocation_count < MOST_ALLOCATIONS && !posix_memalign(&memory, CACHE_LINE, bytes),
            "no memory");
    return allocations[allocation_count++] = memset(memory, 0xff, bytes);
}

static const Kernels *find_variant(const char *name) {
    const Kernels *kernels;
    for (int rank = 0; (kernels = shortlist_variant(rank)); rank++)
        if (!strcmp(kernels->name, name)) return kernels;
#ifdef EMULATED
    extern const Kernels emulated;
    if (!strcmp(emulated.name, name)) return &emulated;
#endif
    return NULL;
}

static void run(const char *name, void (*check)(const Kernels *), const Kernels *kernels,
                int seeds) {
    property = name;
    for (seed = 0; seed < seeds; seed++) {
        state = (uint64_t)seed * 0x9e3779b97f4a7c15u;
        check(kernels);
        while (allocation_count) free(allocations[--allocation_count]);
    }
    puts(name);
}

int main(int count, char **arguments) {
    const Kernels *kernels = count == 3 ? find_variant(arguments[1]) : NULL;
    if (!kernels) return fputs("name a variant that this CPU runs, and a count\n", stderr), 2;
    int seeds = atoi(arguments[2]);
    if (kernels->multiply) run("matmul", check_matmul, kernels, seeds);
    run("attention", check_attention, kernels, seeds);
    run("softmax", check_softmax, kernels, seeds);
}
