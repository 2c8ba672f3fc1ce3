/* Tells systemd that the shard is alive. One thread uses it. */
#ifndef SERVER_BASE_WATCHDOG_H
#define SERVER_BASE_WATCHDOG_H

#include <stdbool.h>

/* All zeros is never due. */
struct watchdog {
    double seconds; /* between feeds; 0 if nobody is watching */
    double due;
};

void watchdog_init(struct watchdog *watchdog);
bool watchdog_is_due(const struct watchdog *watchdog);
void watchdog_feed(struct watchdog *watchdog);

#endif
