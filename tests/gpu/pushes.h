/* An Adam rule's kernel alone: the gradient, the row refs and the jobs are already on the card. */
#ifndef GPU_PUSHES_H
#define GPU_PUSHES_H

#include "tests/gpu/plan.h"

/* The median seconds of a push. Aborts unless a sample of rows ends with the CPU kernels' bits. */
double time_pushes(const struct push_shape *shape);

#endif
