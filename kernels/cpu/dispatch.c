/* Which kernel sets this build has, and which of them this processor can run. */
#include "kernels/kernels.h"

#include <string.h>

extern const struct kernel_set scalar_f32, scalar_f64, atomic_f32, atomic_f64;
extern const struct kernel_set avx2_f32, avx2_f64, avx512_f32, avx512_f64, neon_f32, neon_f64;

static bool always(void)
{
    return true;
}

#ifdef __x86_64__
static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f");
}
#endif

const struct instruction_set instruction_sets[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, {&avx512_f32, &avx512_f64}},
    {"avx2", has_avx2, {&avx2_f32, &avx2_f64}},
#else
    {"neon", always, {&neon_f32, &neon_f64}},
#endif
    {"scalar", always, {&scalar_f32, &scalar_f64}},
    {0},
};

const struct kernel_set *const atomic_kernels[PRECISION_COUNT] = {&atomic_f32, &atomic_f64};

const struct instruction_set *instruction_set_best(void)
{
    const struct instruction_set *set = instruction_sets;
    while (!set->runs_here())
        set++;
    return set;
}

const struct instruction_set *instruction_set_find(const char *name)
{
    for (const struct instruction_set *set = instruction_sets; set->name; set++)
        if (strcmp(set->name, name) == 0 && set->runs_here())
            return set;
    return NULL;
}
