#include "server/rpc/poll_backoff.h"

#include <unistd.h>

/* Twice the rest is the longest that another client can wait behind a slow request for this. */
enum { LONE_STREAK = 16, REST_MICROSECONDS = 2000 };

void poll_backoff_init(struct poll_backoff *backoff, unsigned thread_count)
{
    *backoff = (struct poll_backoff){thread_count == 2};
}

void poll_backoff_note(struct poll_backoff *backoff, const void *call)
{
    if (backoff->is_on)
        backoff->streak =
            atomic_exchange(&backoff->last_call, call) == call ? backoff->streak + 1 : 0;
}

bool poll_backoff_rest(struct poll_backoff *backoff)
{
    unsigned streak = backoff->streak;
    if (streak < LONE_STREAK || atomic_exchange(&backoff->is_taken, true))
        return false;
    usleep(REST_MICROSECONDS);
    /* With no event meanwhile, the other thread is idle or is stuck. */
    bool goes_on = backoff->streak != streak;
    backoff->is_taken = false;
    return goes_on;
}
