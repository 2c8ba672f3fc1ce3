#define REAL_BITS 32
#define KERNEL_SET cuda_atomic_f32
#include "kernels/cuda/atomic.cuh"

#include "kernels/cuda/kernels.cuh"
