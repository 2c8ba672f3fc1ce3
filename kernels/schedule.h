#ifndef KERNELS_SCHEDULE_H
#define KERNELS_SCHEDULE_H

#include <stdint.h>

/* The learning rate of push number `step`, counted from 1. `option` is by enum option_id. */
double scheduled_lr(const double *option, uint64_t step);

#endif
