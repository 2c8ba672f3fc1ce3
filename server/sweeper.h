/* The thread that frees keyed variables' idle rows. */
#ifndef SERVER_SWEEPER_H
#define SERVER_SWEEPER_H

#include "server/checkpoint/gate.h"
#include "server/store/store.h"

struct sweeper;

/* NULL if memory has run out. */
struct sweeper *sweeper_start(struct store *store, struct gate *gate);
void sweeper_stop(struct sweeper *sweeper);

#endif
