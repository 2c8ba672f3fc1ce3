#define REAL_BITS 32
#define KERNEL_SET atomic_f32
#include "kernels/cpu/atomic.h"

#include "kernels/cpu/loops.h"
