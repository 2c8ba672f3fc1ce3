/*
 * Whether to spin before a sleep. Waking a thread takes a good part of a short wait, so a thread
 * spins if its last wait was short. On a crowded host the waits are long, and nobody spins.
 */
#ifndef COMMON_SPIN_H
#define COMMON_SPIN_H

#include <sched.h>
#include <stdbool.h>

#include "common/clock.h"

#define SPIN_SECONDS 200e-6

/* It begins as zeros. */
struct spin {
    double began; /* the present wait, or 0 */
    bool was_short;
};

/* While waiting: whether to yield the processor and look again, rather than sleep. */
static inline bool spin_goes_on(struct spin *spin)
{
    double now = clock_now();
    if (spin->began == 0)
        spin->began = now;
    return spin->was_short && now < spin->began + SPIN_SECONDS;
}

/* What it was waiting for has come. */
static inline void spin_end(struct spin *spin)
{
    if (spin->began != 0)
        spin->was_short = clock_now() < spin->began + SPIN_SECONDS;
    spin->began = 0;
}

#endif
