/*
 * Finds a managed cluster's new primaries. While a shard's link is broken or silent, it asks that
 * shard's standbys for the map, and one more node in case those have changed. It also keeps an idle
 * client's list of nodes fresh. Every function here needs the engine's mutex.
 */
#ifndef LIB_FINDER_H
#define LIB_FINDER_H

#include "client/lib/transport/link.h"

/* It begins as zeros. */
struct finder {
    double asked_at;
    size_t informant; /* the index of that one more node */
    double informant_since;
};

/* The link to the node with that index. NULL if memory has run out. */
struct link *finder_link(struct link_context *context, size_t node);

/* The shards must have their links. It sees to it that the engine calls it again in time. */
void finder_advance(struct finder *finder, struct link_context *context);

#endif
