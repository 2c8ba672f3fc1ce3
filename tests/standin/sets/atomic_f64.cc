#include "tests/standin/intrinsics.h"

#include "kernels/cuda/sets/atomic_f64.cu" // NOLINT(bugprone-suspicious-include)
