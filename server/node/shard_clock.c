#include "server/node/shard_clock.h"

#include "common/clock.h"

static _Atomic double offset;

double shard_clock(void)
{
    return clock_now() + offset;
}

void shard_clock_set(double now)
{
    offset = now - clock_now();
}
