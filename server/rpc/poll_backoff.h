/*
 * Keeps one of two serving threads out of the way while a single stream has the shard to itself.
 *
 * Two threads would hand gRPC's poll to each other at every message. On a host small enough to have
 * only two, those wake-ups cost more than reading ahead gains.
 */
#ifndef RPC_POLL_BACKOFF_H
#define RPC_POLL_BACKOFF_H

#include <stdatomic.h>
#include <stdbool.h>

struct poll_backoff {
    bool is_on;
    const void *_Atomic last_call;
    atomic_uint streak; /* of events, all for that call */
    atomic_bool is_taken;
};

void poll_backoff_init(struct poll_backoff *backoff, unsigned thread_count);

/* Before each event is handled. */
void poll_backoff_note(struct poll_backoff *backoff, const void *call);

/* Either sleeps a moment, or gives false: this thread is needed to poll. */
bool poll_backoff_rest(struct poll_backoff *backoff);

#endif
