/* The least that any rule must do: one pass that reads a gradient and rewrites some arrays. */
#ifndef BENCH_PLAIN_LOOP_H
#define BENCH_PLAIN_LOOP_H

#include "kernels/kernels.h"

enum { PLAIN_MAX_ARRAYS = 1 + MAX_SLOTS };

/* array[i] += scale * gradient[i], for each array. */
struct plain_pass {
    float *arrays[PLAIN_MAX_ARRAYS];
    size_t array_count;
    const float *gradient;
    size_t length; /* a multiple of 16, and everything is aligned to 64 bytes */
    float scale;
};

typedef void plain_loop_fn(const struct plain_pass *pass);

/* With the vectors of that instruction set. Aborts if there is no such loop. */
plain_loop_fn *plain_loop_for(const struct instruction_set *set);

#endif
