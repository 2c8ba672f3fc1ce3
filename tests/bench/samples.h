/* Measured times and their percentiles. Zero is an empty set. */
#ifndef BENCH_SAMPLES_H
#define BENCH_SAMPLES_H

#include <stddef.h>

struct samples {
    double *seconds;
    size_t count;
    size_t capacity;
};

struct summary {
    double median_us;
    double p99_us;
    double longest_us;
};

void samples_add(struct samples *samples, double seconds);

/* Also frees the samples, of which there must be some. */
struct summary samples_finish(struct samples *samples);

/* The same, for only the median, in the samples' own unit. They need not be times. */
double samples_median(struct samples *samples);

#endif
