#define REAL_BITS 64
#define KERNEL_SET neon_f64
#include "kernels/cpu/neon.h"

#include "kernels/cpu/loops.h"
