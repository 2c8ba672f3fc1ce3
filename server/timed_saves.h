/* Shard 0 saves the cluster on a timer, as a client would. */
#ifndef SERVER_TIMED_SAVES_H
#define SERVER_TIMED_SAVES_H

#include "server/self_call.h"
#include "server/store/store.h"

struct timed_saves;

/*
 * The first save is due as if it had been running for `head_start` seconds. NULL if memory or
 * threads have run out.
 */
struct timed_saves *timed_saves_start(struct store *store, const struct settings *settings,
                                      struct self_caller *self, double head_start);

/* Cancels a save that is under way. NULL is fine. */
void timed_saves_stop(struct timed_saves *timer);

#endif
