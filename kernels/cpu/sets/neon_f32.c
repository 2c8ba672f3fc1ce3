#define REAL_BITS 32
#define KERNEL_SET neon_f32
#include "kernels/cpu/neon.h"

#include "kernels/cpu/loops.h"
