/*
 * A standby without a network: a second shard that hears no request, and gets only the first one's
 * log. It has other memory and another clock. If the two ever differ, something changed the first
 * without a record, or a record left a choice open.
 */
#ifndef FUZZ_MIRROR_H
#define FUZZ_MIRROR_H

#include "server/shard/shard.h"

/* Of a shard on the CPU. There can be one at a time. */
void mirror_start(struct shard *shard);

/* Wipes it, and fills it as a new standby is. No restore may be under way. */
void mirror_refill(void);
void mirror_stop(void);

/* No request may be running. */
bool mirror_agrees(void);

/* What `paramctl compare` would find. No restore may be under way. */
uint64_t mirror_differences(void);

/* A bit for each kind of record that any mirror has had. */
uint64_t mirror_kinds_seen(void);

#endif
