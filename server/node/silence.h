/* How long a peer has said nothing, not counting the time that this process was itself stopped. */
#ifndef NODE_SILENCE_H
#define NODE_SILENCE_H

#include <math.h>

#include "common/clock.h"

enum { BEATS_A_TIMEOUT = 10 };

struct silence {
    double seconds, looked;
};

static inline struct silence silence_begin(void)
{
    return (struct silence){0, clock_now()};
}

/* Call it at least once a beat. */
static inline double silence_measure(struct silence *silence, double timeout)
{
    double now = clock_now();
    silence->seconds += fmin(now - silence->looked, 2 * timeout / BEATS_A_TIMEOUT);
    silence->looked = now;
    return silence->seconds;
}

#endif
