// Chooses among the variants when the library runs, so that one build serves every CPU of its kind.
#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

extern const Kernels avx512_vnni, avx2, neon_dotprod, portable;

#ifdef HAS_avx2
static bool has_avx2(void) {
    unsigned a, b, features, d; // Not every compiler can ask for F16C by name.
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &features, &d) && features & bit_F16C;
}
#endif

const Kernels *shortlist_variant(int rank) {
#ifdef HAS_avx512_vnni
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") && !rank--)
        return &avx512_vnni;
#endif
#ifdef HAS_avx2
    if (has_avx2() && !rank--) return &avx2;
#endif
#if defined(HAS_neon_dotprod) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP && !rank--) return &neon_dotprod;
#elif defined(HAS_neon_dotprod) && defined(__APPLE__)
    if (!rank--) return &neon_dotprod; // Every Arm Mac has it.
#endif
    return rank ? NULL : &portable;
}

// A build from other sources may round differently, so the fingerprint includes this digest.
EXPORT const char *shortlist_source_digest(void) { return SOURCE_DIGEST; }
