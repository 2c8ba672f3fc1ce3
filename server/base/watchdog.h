/* Notices that the shard hangs, for systemd and for the liveness probe. One thread feeds it. */
#ifndef SERVER_BASE_WATCHDOG_H
#define SERVER_BASE_WATCHDOG_H

#include <stdbool.h>

/* All zeros is never due. */
struct watchdog {
    double seconds; /* between feeds */
    double due;
    bool is_systemds;
};

/* A process has one at a time. */
void watchdog_start(struct watchdog *watchdog);
void watchdog_stop(struct watchdog *watchdog);

bool watchdog_is_due(const struct watchdog *watchdog);
void watchdog_feed(struct watchdog *watchdog);

/* For any thread. */
bool watchdog_is_starved(void);

#endif
