#include "tests/standin/intrinsics.h"

#include "kernels/cuda/sets/wide_f32.cu" // NOLINT(bugprone-suspicious-include)
