#include "tests/bench/samples.h"

#include <stdlib.h>

#include "tests/support/process.h"

void samples_add(struct samples *samples, double seconds)
{
    if (samples->count == samples->capacity) {
        samples->capacity = 2 * samples->capacity + 1024;
        samples->seconds = reallocarray(samples->seconds, samples->capacity, sizeof seconds);
        if (!samples->seconds)
            die("out of memory");
    }
    samples->seconds[samples->count++] = seconds;
}

static int compare_times(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

/* Interpolates between neighbours, as NumPy does. */
static double quantile(const struct samples *sorted, double share)
{
    double rank = share * (double)(sorted->count - 1);
    size_t below = (size_t)rank;
    size_t above = below + 1 < sorted->count ? below + 1 : below;
    double gap = sorted->seconds[above] - sorted->seconds[below];
    return sorted->seconds[below] + (rank - (double)below) * gap;
}

struct summary samples_finish(struct samples *samples)
{
    if (!samples->count)
        die("nothing was timed");
    qsort(samples->seconds, samples->count, sizeof *samples->seconds, compare_times);
    struct summary summary = {1e6 * quantile(samples, 0.5), 1e6 * quantile(samples, 0.99),
                              1e6 * quantile(samples, 1)};
    free(samples->seconds);
    *samples = (struct samples){0};
    return summary;
}

double samples_median(struct samples *samples)
{
    return samples_finish(samples).median_us / 1e6;
}
