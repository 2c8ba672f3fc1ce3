/*
 * A second shard that hears no request, and gets only the first one's records. It has other memory,
 * stores its blocks in another order, and has a clock that it must not read while it applies one.
 * If the two ever differ, something changed the first without a record, or a record left a choice
 * open.
 */
#ifndef FUZZ_MIRROR_H
#define FUZZ_MIRROR_H

#include "server/shard/shard.h"

/* Of an empty shard on the CPU. There can be one at a time. */
void mirror_start(struct shard *shard);
void mirror_stop(void);

/* No request may be running. */
bool mirror_agrees(void);

/* A bit for each kind of record that any mirror has had. */
uint32_t mirror_kinds_seen(void);

#endif
