#include "tests/soak/footprint.h"

#include <stdio.h>

#include "tests/support/process.h"

void footprint_sample(struct footprint *footprint, pid_t pid, double progress)
{
    double *floor = progress >= 0.75                     ? &footprint->late
                    : progress >= 0.25 && progress < 0.5 ? &footprint->early
                                                         : NULL;
    if (!floor)
        return;
    double now = process_memory_bytes(pid, "RssAnon:") / (1 << 20);
    if (*floor == 0 || now < *floor)
        *floor = now;
}
