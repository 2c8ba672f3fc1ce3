/*
 * Takes a client's calls through a change of the map of partitions.
 *
 * From when it hears of a later epoch, a message that no shard has applied is *displaced*: it waits
 * in no queue, as do all new ones. Once every other has its answer, the calls go on in their order,
 * split by the new map, under the sequence numbers that they had.
 */
#ifndef LIB_SWITCHING_H
#define LIB_SWITCHING_H

#include "client/lib/transport/link.h"

/* It needs the engine's mutex, and is called again whenever a queue has changed. */
void switching_advance(struct link_context *context);

/* Sends a call's displaced messages, once the switch is over. */
void switching_resume(struct link_context *context, struct call *call);

#endif
