#define REAL_BITS 64
#define KERNEL_SET cuda_atomic_f64
#include "kernels/cuda/atomic.cuh"

#include "kernels/cuda/kernels.cuh"
