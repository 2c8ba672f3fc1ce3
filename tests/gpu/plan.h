/* What kernel_bench runs. A build links plan_gpu.c or plan_standin.c, to go with its runtime. */
#ifndef GPU_PLAN_H
#define GPU_PLAN_H

#include "kernels/rule.h"

/* A float32 variable, and the pushes that it takes. */
struct push_shape {
    enum rule_id rule;
    size_t rows;
    size_t width;
    size_t pushed_rows; /* `rows` for a dense push */
    size_t batches;     /* of ids, which take turns and share no row; 1 for a dense push */
};

struct plan {
    bool on_gpu; /* if not, the times mean nothing */
    size_t warm_up_steps;
    size_t timed_steps;
    struct push_shape dense;
    struct push_shape sparse;
};

extern const struct plan plan;

#endif
