/*
 * Whether to spin before a sleep. Waking a thread takes a good part of a short wait, so a thread
 * spins if its last wait was short. It gives up for a while if it finds the host crowded.
 */
#ifndef COMMON_SPIN_H
#define COMMON_SPIN_H

#include <sched.h>
#include <stdbool.h>

#include "common/clock.h"

#define SPIN_SECONDS 200e-6
#define SPIN_CROWDED_SECONDS 0.1

/* It begins as zeros. */
struct spin {
    double began; /* the present wait, or 0 */
    bool was_short;
    double crowded_until;
};

/* While waiting: whether to yield the processor and look again, rather than sleep. */
static inline bool spin_goes_on(struct spin *spin)
{
    double now = clock_now();
    if (spin->began == 0)
        spin->began = now;
    return spin->was_short && now < spin->began + SPIN_SECONDS && now > spin->crowded_until;
}

/* The other end may need this very processor. If others keep it for long, there is a queue. */
static inline void spin_yield(struct spin *spin)
{
    double before = clock_now();
    sched_yield();
    if (clock_now() > before + 2 * SPIN_SECONDS)
        spin->crowded_until = before + SPIN_CROWDED_SECONDS;
}

/* What it was waiting for has come. */
static inline void spin_end(struct spin *spin)
{
    if (spin->began != 0)
        spin->was_short = clock_now() < spin->began + SPIN_SECONDS;
    spin->began = 0;
}

#endif
