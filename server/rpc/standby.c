#include "server/rpc/standby.h"

#include <unistd.h>

/* Twice the rest is the longest that another client can wait behind a slow request for this. */
enum { LONE_STREAK = 16, REST_MICROSECONDS = 2000 };

void standby_init(struct standby *standby, unsigned thread_count)
{
    *standby = (struct standby){thread_count == 2};
}

void standby_note(struct standby *standby, const void *call)
{
    if (standby->is_on)
        standby->streak =
            atomic_exchange(&standby->last_call, call) == call ? standby->streak + 1 : 0;
}

bool standby_rest(struct standby *standby)
{
    unsigned streak = standby->streak;
    if (streak < LONE_STREAK || atomic_exchange(&standby->is_taken, true))
        return false;
    usleep(REST_MICROSECONDS);
    /* With no event meanwhile, the other thread is idle or is stuck. */
    bool goes_on = standby->streak != streak;
    standby->is_taken = false;
    return goes_on;
}
