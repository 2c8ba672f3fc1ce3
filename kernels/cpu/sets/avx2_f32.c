#define REAL_BITS 32
#define KERNEL_SET avx2_f32
#include "kernels/cpu/avx2.h"

#include "kernels/cpu/loops.h"
