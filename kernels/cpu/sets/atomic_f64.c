#define REAL_BITS 64
#define KERNEL_SET atomic_f64
#include "kernels/cpu/atomic.h"

#include "kernels/cpu/loops.h"
