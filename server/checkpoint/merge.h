/* From the shards' parts to a checkpoint's manifest. Every shard makes the same one. */
#ifndef CHECKPOINT_MERGE_H
#define CHECKPOINT_MERGE_H

#include "server/checkpoint/notes.h"

/*
 * Each part ends in a NUL. A variable that is being created or dropped is left out, but it fails if
 * a shard lacks one for any other reason.
 */
char *manifest_merge(const char *parts, size_t bytes, struct agreement *agreement,
                     struct error *error);

#endif
