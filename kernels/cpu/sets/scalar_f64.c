#define REAL_BITS 64
#define KERNEL_SET scalar_f64
#include "kernels/cpu/scalar.h"

#include "kernels/cpu/loops.h"
