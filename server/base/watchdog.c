#include "server/base/watchdog.h"

#include <systemd/sd-daemon.h>

#include "common/clock.h"

void watchdog_init(struct watchdog *watchdog, unsigned thread_count)
{
    uint64_t microseconds;
    double allowed = sd_watchdog_enabled(0, &microseconds) > 0 ? (double)microseconds / 1e6 : 0;
    *watchdog = (struct watchdog){allowed / 8, thread_count, .round = 1};
}

void watchdog_check_in(struct watchdog *watchdog, unsigned *last_round)
{
    unsigned round = watchdog->round;
    if (watchdog->seconds == 0 || *last_round == round || clock_now() < watchdog->due)
        return;
    *last_round = round;
    if (++watchdog->arrived < watchdog->thread_count)
        return;
    sd_notify(0, "WATCHDOG=1");
    watchdog->arrived = 0;
    watchdog->due = clock_now() + watchdog->seconds;
    watchdog->round++;
}
