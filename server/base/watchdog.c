#include "server/base/watchdog.h"

#include <math.h>
#include <stdatomic.h>
#include <systemd/sd-daemon.h>

#include "common/clock.h"

/* As in the systemd unit. No sound request takes that long. */
static const double DEFAULT_ALLOWED_SECONDS = 600, FEEDS_IN_ALLOWED = 8;

static _Atomic double starves_at = INFINITY;

void watchdog_start(struct watchdog *watchdog)
{
    uint64_t microseconds;
    bool is_systemds = sd_watchdog_enabled(0, &microseconds) > 0;
    double allowed = is_systemds ? (double)microseconds / 1e6 : DEFAULT_ALLOWED_SECONDS;
    *watchdog = (struct watchdog){allowed / FEEDS_IN_ALLOWED, .is_systemds = is_systemds};
    starves_at = clock_now() + allowed;
}

void watchdog_stop(struct watchdog *watchdog)
{
    *watchdog = (struct watchdog){0};
    starves_at = INFINITY;
}

bool watchdog_is_due(const struct watchdog *watchdog)
{
    return watchdog->seconds > 0 && clock_now() >= watchdog->due;
}

void watchdog_feed(struct watchdog *watchdog)
{
    if (watchdog->is_systemds)
        sd_notify(0, "WATCHDOG=1");
    watchdog->due = clock_now() + watchdog->seconds;
    starves_at = clock_now() + watchdog->seconds * FEEDS_IN_ALLOWED;
}

bool watchdog_is_starved(void)
{
    return clock_now() > starves_at;
}
