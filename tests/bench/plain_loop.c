#include "tests/bench/plain_loop.h"

#include <string.h>

#include "tests/support/process.h"

_Static_assert(PLAIN_MAX_ARRAYS == 4, "the loop has a version for each count of arrays");

#define SWEEP(count)                                                           \
    for (size_t i = 0; i < pass.length; i += sizeof(vector) / sizeof(float)) { \
        vector step = pass.scale * *(const vector *)(pass.gradient + i);       \
        _Pragma("GCC unroll 4") for (size_t a = 0; a < (count); a++)           \
        {                                                                      \
            *(vector *)(pass.arrays[a] + i) += step;                           \
        }                                                                      \
    }

/* Explicit vectors and constant counts, so that a slow baseline does not flatter the rules. */
#define DEFINE_LOOP(name, bytes, attributes)                                        \
    attributes static void name(const struct plain_pass *shared)                    \
    {                                                                               \
        typedef float vector __attribute__((vector_size(bytes), may_alias));        \
        const struct plain_pass pass = *shared; /* which the stores cannot alias */ \
        if (pass.array_count == 1) {                                                \
            SWEEP(1)                                                                \
        } else if (pass.array_count == 2) {                                         \
            SWEEP(2)                                                                \
        } else if (pass.array_count == 3) {                                         \
            SWEEP(3)                                                                \
        } else {                                                                    \
            SWEEP(4)                                                                \
        }                                                                           \
    }

#ifdef __x86_64__
DEFINE_LOOP(avx512_loop, 64, __attribute__((target("avx512f"))))
DEFINE_LOOP(avx2_loop, 32, __attribute__((target("avx2"))))
#else
DEFINE_LOOP(neon_loop, 16, )
#endif
DEFINE_LOOP(scalar_loop, 4, )

static const struct {
    const char *set;
    plain_loop_fn *run;
} loops[] = {
#ifdef __x86_64__
    {"avx512", avx512_loop},
    {"avx2", avx2_loop},
#else
    {"neon", neon_loop},
#endif
    {"scalar", scalar_loop},
};

plain_loop_fn *plain_loop_for(const struct instruction_set *set)
{
    for (size_t i = 0; i < sizeof loops / sizeof *loops; i++)
        if (strcmp(loops[i].set, set->name) == 0)
            return loops[i].run;
    die("there is no plain loop for %s", set->name);
}
