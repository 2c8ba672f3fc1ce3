#define REAL_BITS 64
#define KERNEL_SET avx2_f64
#include "kernels/cpu/avx2.h"

#include "kernels/cpu/loops.h"
