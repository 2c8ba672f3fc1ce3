/*
 * All worker groups, which live on shard 0. It knows nothing of gRPC, and any thread may call it.
 *
 * A request that has to wait leaves a waiter and returns, so it holds no thread. One thread of the
 * coordinator's own minds the leases and deadlines.
 */
#ifndef GROUPS_COORDINATOR_H
#define GROUPS_COORDINATOR_H

#include "common/arena.h"
#include "server/groups/group.h"

struct coordinator;

struct waiter {
    void (*wake)(struct waiter *waiter); /* once, on any thread; it must not call the coordinator */
};

/* NULL if memory or threads have run out. */
struct coordinator *coordinator_new(void);

/* No waiter may be left. */
void coordinator_free(struct coordinator *coordinator);

/*
 * If the answer is `waiting` and there is a waiter, that is woken when asking again would give
 * another answer, and at the latest after `seconds`.
 */
bool coordinator_ask(struct coordinator *coordinator, const struct group_request *request,
                     struct waiter *waiter, double seconds, struct arena *arena,
                     struct group_answer *answer, struct error *error);

/* A copy. */
struct group_view {
    const char *name; /* NULL if there is no such group */
    struct group_settings settings;
    const struct member *members;
    struct step_decision decision;
    double now;
};

/* The first group whose name comes after `after`. */
bool coordinator_next(struct coordinator *coordinator, const char *after, struct arena *arena,
                      struct group_view *view, struct error *error);

/* Takes back a group from before a shutdown. Its leases and deadlines begin anew. */
bool coordinator_adopt(struct coordinator *coordinator, const struct group_view *view,
                       struct error *error);

#endif
