#define REAL_BITS 64
#define KERNEL_SET avx512_f64
#include "kernels/cpu/avx512.h"

#include "kernels/cpu/loops.h"
