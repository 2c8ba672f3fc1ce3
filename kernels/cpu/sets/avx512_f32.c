#define REAL_BITS 32
#define KERNEL_SET avx512_f32
#include "kernels/cpu/avx512.h"

#include "kernels/cpu/loops.h"
