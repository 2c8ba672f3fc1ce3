#include "server/base/watchdog.h"

#include <systemd/sd-daemon.h>

#include "common/clock.h"

void watchdog_init(struct watchdog *watchdog)
{
    uint64_t microseconds;
    double allowed = sd_watchdog_enabled(0, &microseconds) > 0 ? (double)microseconds / 1e6 : 0;
    *watchdog = (struct watchdog){allowed / 8};
}

bool watchdog_is_due(const struct watchdog *watchdog)
{
    return watchdog->seconds > 0 && clock_now() >= watchdog->due;
}

void watchdog_feed(struct watchdog *watchdog)
{
    sd_notify(0, "WATCHDOG=1");
    watchdog->due = clock_now() + watchdog->seconds;
}
