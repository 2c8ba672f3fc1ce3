/*
 * The table of all worker groups, which live on shard 0, with their clock and the requests that
 * wait on them. It has no thread of its own.
 *
 * A group in the table is never changed. A request or a review works on a draft, which then takes
 * the group's place.
 */
#ifndef GROUPS_COORDINATOR_H
#define GROUPS_COORDINATOR_H

#include <pthread.h>

#include "common/arena.h"
#include "server/groups/group.h"

/* A request that has to wait leaves one of these and returns, so it holds no thread. */
struct waiter {
    void (*wake)(struct waiter *waiter); /* once, on any thread; it must not call the coordinator */

    struct waiter *next; /* the rest is the coordinator's */
    uint32_t rank;
    double wake_at;
};

struct coordinator {
    pthread_mutex_t mutex;
    double (*clock)(void);
    double now, last_reading;
    size_t group_count;
    struct group *groups[LIMIT_GROUPS];
    struct waiter *waiters[LIMIT_GROUPS]; /* of each */
    struct applying *applying;            /* on every shard: see applying.h */
};

void coordinator_init(struct coordinator *coordinator, double (*clock)(void));

/* Leaves it empty. No waiter may be left. */
void coordinator_destroy(struct coordinator *coordinator);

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

/* The rest need the mutex. */
double coordinator_now(struct coordinator *coordinator);

struct group_change {
    struct group *draft;
    size_t
        place; /* in the table: that of the group, a new one, or that of an empty group that goes */
};

/* A copy of the group with that name, or a new group. Apply the draft, or free it. */
bool coordinator_draft(const struct coordinator *coordinator, const char *name,
                       struct group_change *change, struct error *error);
void coordinator_apply(struct coordinator *coordinator, struct group_change change);

/* Wakes the group's waiters who would now get another answer, or whose time has come. */
void coordinator_wake(struct coordinator *coordinator, size_t place, double now);
void coordinator_wake_all(struct coordinator *coordinator);

/* It wakes the rank's earlier waiter, if that is still there. */
void coordinator_park(struct coordinator *coordinator, size_t place, uint32_t rank,
                      struct waiter *waiter, double wake_at);

#endif
