/* Giving back the memory of rows that have moved away, or that an undone move had brought. */
#ifndef SHARD_TIDYING_H
#define SHARD_TIDYING_H

#include "server/shard/shard.h"

/* Some of that, for a tenth of a second or so. The sweeper calls it, with the gate. True if it is
 * worth calling again at once. */
bool shard_tidy(struct shard *shard);

/* A standby's. Its strays are removed by its primary's records. */
void shard_tidy_copy(struct shard *shard);

#endif
