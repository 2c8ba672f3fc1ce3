/* Every CUDA kernel. Each file in sets/ compiles them for one target and precision, as KERNEL_SET.
 */
#ifndef KERNELS_CUDA_KERNELS_CUH
#define KERNELS_CUDA_KERNELS_CUH

#include "kernels/cuda/rows.cuh"
#include "kernels/cuda/update.cuh"
#include "kernels/rules/all.h"

/* Left to itself, the compiler spills registers to fit a fourth block on a multiprocessor. */
#define DEFINE_KERNEL(name, body)                                          \
    static __global__ void __launch_bounds__(CUDA_BLOCK_THREADS, 2)        \
        name(const struct cuda_job *__restrict__ jobs, uint32_t job_count) \
    {                                                                      \
        const struct cuda_job *work = job_of_block(jobs, job_count);       \
        body;                                                              \
    }

#define DEFINE_FORMULA_KERNELS(name, before_row, traits)                            \
    DEFINE_KERNEL(name##_plain, run_plain(work, name##_update, before_row, traits)) \
    DEFINE_KERNEL(name##_staged, run_staged(work, name##_step, NULL, before_row, traits))

#define DEFINE_WRITE_KERNELS(name, before_row)                                \
    DEFINE_KERNEL(name##_plain, run_plain(work, write_##name, before_row, 0)) \
    DEFINE_KERNEL(name##_staged, run_staged(work, NULL, write_##name, before_row, 0))

FOR_EACH_FORMULA(DEFINE_FORMULA_KERNELS)
FOR_EACH_WRITE(DEFINE_WRITE_KERNELS)
DEFINE_KERNEL(gather, run_gather(work))
DEFINE_KERNEL(fill, run_fill(work))

#define PLAIN_NAME(name, ...) name##_plain,
#define STAGED_NAME(name, ...) name##_staged,
#define PLAIN_OF_RULE(name, formula) formula##_plain,
#define STAGED_OF_RULE(name, formula) formula##_staged,

extern "C" const struct cuda_kernel_set KERNEL_SET = {
    LANES,
    {FOR_EACH_RULE(PLAIN_OF_RULE) FOR_EACH_WRITE(PLAIN_NAME) gather, fill},
    {FOR_EACH_RULE(STAGED_OF_RULE) FOR_EACH_WRITE(STAGED_NAME) gather, fill}};

#endif
