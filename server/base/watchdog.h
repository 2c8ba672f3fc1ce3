/* Tells systemd that the shard is alive, for as long as every serving thread keeps coming round. */
#ifndef SERVER_BASE_WATCHDOG_H
#define SERVER_BASE_WATCHDOG_H

#include <stdatomic.h>

struct watchdog {
    double seconds; /* between feeds; 0 if nobody is watching */
    unsigned thread_count;
    _Atomic double due;
    atomic_uint round;
    atomic_uint arrived;
};

void watchdog_init(struct watchdog *watchdog, unsigned thread_count);

/* Each thread calls it between requests, and at least every `seconds`, with a word of its own. */
void watchdog_check_in(struct watchdog *watchdog, unsigned *last_round);

#endif
