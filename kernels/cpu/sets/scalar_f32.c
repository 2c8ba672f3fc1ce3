#define REAL_BITS 32
#define KERNEL_SET scalar_f32
#include "kernels/cpu/scalar.h"

#include "kernels/cpu/loops.h"
