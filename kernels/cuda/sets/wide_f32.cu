#define REAL_BITS 32
#define KERNEL_SET cuda_wide_f32
#include "kernels/cuda/wide.cuh"

#include "kernels/cuda/kernels.cuh"
