/* The usual CUDA target: a thread loads 16 bytes of each array, works on them, and stores them. */
#ifndef KERNELS_CUDA_WIDE_CUH
#define KERNELS_CUDA_WIDE_CUH

#include "kernels/cuda/launch.h"
#include "kernels/real.h"

constexpr uint32_t LANES = CUDA_VECTOR_BYTES / sizeof(real);
constexpr bool ATOMIC = false;

#include "kernels/cuda/vector.cuh"

#endif
