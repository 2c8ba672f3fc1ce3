#define REAL_BITS 64
#define KERNEL_SET cuda_wide_f64
#include "kernels/cuda/wide.cuh"

#include "kernels/cuda/kernels.cuh"
