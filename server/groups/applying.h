/*
 * The sync steps that a shard is applying now. Every worker brings a copy of the step's decision,
 * and a group may have more workers than a shard can have threads, so later copies wait without
 * one.
 */
#ifndef GROUPS_APPLYING_H
#define GROUPS_APPLYING_H

#include "server/groups/coordinator.h"

/* It lasts from applying_begin to applying_end. */
struct applying {
    uint64_t instance; /* of the group */
    struct waiter *waiters;
    struct applying *next;
};

/* False if there is a waiter, and another request is applying a step of the group: that wakes it.
 */
bool applying_begin(struct coordinator *coordinator, struct applying *own, struct waiter *waiter);
void applying_end(struct coordinator *coordinator, struct applying *own);

#endif
