/*
 * Splits what is left of a batch by a new map of partitions, under the engine's mutex.
 *
 * Its changes have been applied on all shards or on none. Its reads may have been answered in part,
 * and that part is not read again, since a later call may have changed it.
 */
#ifndef LIB_RESPLIT_H
#define LIB_RESPLIT_H

#include "client/lib/transport/link.h"

/* A call's `split_again`, for messages from chunks_add and those with a step decision. */
bool resplit(const struct link_context *context, struct call *call);

#endif
