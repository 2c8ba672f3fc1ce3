#include "tests/standin/intrinsics.h"

#include "kernels/cuda/sets/atomic_f32.cu" // NOLINT(bugprone-suspicious-include)
