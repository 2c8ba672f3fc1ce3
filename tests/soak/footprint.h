/*
 * Whether a process's memory is flat. Requests in flight come and go, but a leak raises the floor:
 * the least that it has had resident in a stretch of the run.
 */
#ifndef SOAK_FOOTPRINT_H
#define SOAK_FOOTPRINT_H

#include <sys/types.h>

/* In MiB of anonymous memory, and 0 before the first sample. */
struct footprint {
    double early; /* the floor in the second quarter of the run, the first being a warm-up */
    double late;  /* in the last quarter */
};

/* `progress` goes from 0 to 1 over the run. */
void footprint_sample(struct footprint *footprint, pid_t pid, double progress);

#endif
