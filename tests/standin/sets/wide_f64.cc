#include "tests/standin/intrinsics.h"

#include "kernels/cuda/sets/wide_f64.cu" // NOLINT(bugprone-suspicious-include)
